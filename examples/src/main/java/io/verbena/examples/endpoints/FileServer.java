package io.verbena.examples.endpoints;

import static io.verbena.examples.endpoints.FileTransfer.CHUNK;
import static io.verbena.examples.endpoints.FileTransfer.REFUSED;
import static io.verbena.examples.endpoints.FileTransfer.TIMEOUT;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.FileTime;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** The serving side of {@link FileTransfer}. */
final class FileServer {
    /** Each client has one chunk mapped, so this many fit in the memory budget. Any others wait. */
    private static final int CLIENTS_AT_ONCE = 16;

    private final Path folder;

    /** The attributes that show whether a file has been changed or replaced. */
    private record Version(Path path, Object key, long size, FileTime changed) {}

    FileServer(Path folder) throws IOException {
        if (!Files.isDirectory(folder)) {
            throw new IOException("Cannot serve " + folder + ": it is not a folder.");
        }
        this.folder = folder.toRealPath();
    }

    void serve(EndpointGroup group, int port) throws IOException, InterruptedException {
        ExecutorService workers = Executors.newFixedThreadPool(CLIENTS_AT_ONCE);
        try (EndpointListener listener = group.listen(port)) {
            System.out.println("Serving " + folder + " on port " + listener.port());
            while (true) {
                Endpoint client = listener.accept(ChronoUnit.FOREVER.getDuration());
                workers.execute(() -> answer(client));
            }
        } finally {
            workers.shutdownNow();
        }
    }

    private void answer(Endpoint client) {
        try (client;
                LeasedBuffer request = client.receive(TIMEOUT)) {
            String name = new String(request.toByteArray(), UTF_8);
            try {
                send(client, name);
            } catch (FileSystemException | InvalidPathException | IndexOutOfBoundsException e) {
                // Every failure gets the same answer, which reveals nothing about files outside the folder.
                String reason = "The server has no file \"" + name.substring(0, Math.min(name.length(), 1000))
                        + "\" that it may send, or the file has changed.";
                reply(client, REFUSED, reason.getBytes(UTF_8));
            }
        } catch (IOException | InterruptedException e) {
            System.err.println(client + ": " + e.getMessage());
        }
    }

    private void send(Endpoint client, String name) throws IOException, InterruptedException {
        Version file = find(name);
        reply(client, file.size(), new byte[0]);
        for (long at = 0; at < file.size(); at += CHUNK) {
            try (LeasedBuffer chunk = client.group().pool().map(file.path(), at, Math.min(CHUNK, file.size() - at))) {
                // Check after mapping, since the path may have been redirected since the last check.
                checkUnchanged(name, file);
                reply(client, file.size(), client.share(chunk).toBytes());
                client.receive(TIMEOUT).close();
            }
        }
        checkUnchanged(name, file);
        reply(client, file.size(), new byte[0]);
    }

    private void checkUnchanged(String name, Version file) throws IOException {
        if (!find(name).equals(file)) {
            throw new NoSuchFileException(name);
        }
    }

    /** Follows every link and "..", and only then asks whether the file is inside. */
    private Version find(String name) throws IOException {
        Path path = folder.resolve(name).toRealPath();
        BasicFileAttributes attributes = Files.readAttributes(path, BasicFileAttributes.class);
        if (!path.startsWith(folder) || !attributes.isRegularFile() || !Files.isReadable(path)) {
            throw new NoSuchFileException(name);
        }
        return new Version(path, attributes.fileKey(), attributes.size(), attributes.lastModifiedTime());
    }

    private static void reply(Endpoint client, long header, byte[] rest) throws IOException, InterruptedException {
        client.send(
                ByteBuffer.allocate(Long.BYTES + rest.length)
                        .putLong(header)
                        .put(rest)
                        .flip(),
                TIMEOUT);
    }
}
