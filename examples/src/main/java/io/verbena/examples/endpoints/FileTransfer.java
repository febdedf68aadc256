package io.verbena.examples.endpoints;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.ReadBatch;
import io.verbena.RemoteBuffer;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.Arrays;

/**
 * Fetches files as a shuffle service does. The server maps a chunk of the file read-only and sends its token, and the
 * client reads that in a batch of blocks. Memory use does not depend on the file's size.
 *
 * <p>The client sends a name, and then an empty message when it is done with each chunk. Each reply starts with a
 * {@code long}: the file's size, which a chunk's token may follow; or -1 and a reason.
 */
public final class FileTransfer {
    static final Duration TIMEOUT = Duration.ofSeconds(60);
    static final int CHUNK = 4 << 20;
    static final long REFUSED = -1;

    private static final String USAGE = """
        file-transfer serve DIR [-p PORT]
               file-transfer get HOST NAME OUT [-p PORT]\
        """;
    private static final int BLOCK = 256 << 10;
    private static final EndpointOptions OPTIONS =
            EndpointOptions.defaults().memoryBudget(160 << 20).maxMessageSize(64 << 10);

    public static void main(String[] args) throws IOException, InterruptedException {
        var flags = new Flags(args, USAGE, 4);
        flags.require(flags.is("serve", 1) || flags.is("get", 3));
        try (EndpointGroup group = EndpointGroup.open(OPTIONS)) {
            if (flags.is("serve", 1)) {
                new FileServer(Path.of(flags.operand(1))).serve(group, flags.port(7481));
            } else {
                try (Endpoint server = group.connect(flags.operand(1), flags.port(7481))) {
                    get(server, flags.operand(2), Path.of(flags.operand(3)));
                }
            }
        } catch (NoSuchFileException | AccessDeniedException e) {
            throw new IOException(
                    "Cannot open " + e.getFile() + ". Check that its folder exists, and this user's rights.", e);
        }
    }

    /**
     * Writes a temporary file and renames it, so that no partial file remains. A device, such as /dev/null, is written
     * directly.
     */
    private static void get(Endpoint server, String name, Path out) throws IOException, InterruptedException {
        if (Files.isDirectory(out)) {
            throw new IOException(out + " is a folder. Name the file to write.");
        }
        server.send(name.getBytes(UTF_8), TIMEOUT);
        long size = ByteBuffer.wrap(reply(server)).getLong();
        boolean isDevice = Files.exists(out) && !Files.isRegularFile(out);
        Path part = isDevice ? out : Path.of(out + "." + ProcessHandle.current().pid() + ".part");
        try {
            try (FileChannel file = FileChannel.open(
                    part,
                    isDevice ? StandardOpenOption.WRITE : StandardOpenOption.CREATE_NEW,
                    StandardOpenOption.WRITE)) {
                copy(server, size, file);
            }
            if (!isDevice) {
                Files.move(part, out, StandardCopyOption.ATOMIC_MOVE);
            }
        } finally {
            if (!isDevice) {
                Files.deleteIfExists(part);
            }
        }
    }

    private static void copy(Endpoint server, long size, FileChannel file) throws IOException, InterruptedException {
        var bar = new ProgressBar(size);
        var batch = new ReadBatch();
        try (LeasedBuffer destination = server.group().pool().acquire(CHUNK)) {
            ByteBuffer view = destination.buffer();
            for (long done = 0; done < size; done += view.limit()) {
                byte[] reply = reply(server);
                RemoteBuffer chunk = RemoteBuffer.fromBytes(Arrays.copyOfRange(reply, Long.BYTES, reply.length));
                int length = (int) Math.min(CHUNK, size - done);
                for (int at = 0; at < length; at += BLOCK) {
                    batch.add(chunk, at, destination, at, Math.min(BLOCK, length - at));
                }
                server.read(batch, TIMEOUT);
                batch.clear();
                // The server maps the next chunk while we write this one.
                server.send(new byte[0], TIMEOUT);
                for (view.clear().limit(length); view.hasRemaining(); ) {
                    file.write(view);
                }
                bar.show(done + length);
            }
        }
        // The last reply confirms that the file did not change during the transfer.
        reply(server);
        bar.finish(server.deviceName());
    }

    private static byte[] reply(Endpoint server) throws IOException, InterruptedException {
        try (LeasedBuffer reply = server.receive(TIMEOUT)) {
            byte[] bytes = reply.toByteArray();
            if (bytes.length < Long.BYTES) {
                throw new IOException(server.remoteAddress() + " is not a file server. Check the port.");
            }
            if (ByteBuffer.wrap(bytes).getLong() == REFUSED) {
                throw new IOException(new String(bytes, Long.BYTES, bytes.length - Long.BYTES, UTF_8));
            }
            return bytes;
        }
    }
}
