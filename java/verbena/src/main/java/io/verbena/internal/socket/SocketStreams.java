package io.verbena.internal.socket;

import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;

/** Builds a socket's {@code InputStream} and {@code OutputStream} from the three methods that it implements. */
public interface SocketStreams {
    int read(byte[] target, int offset, int length) throws IOException;

    void write(byte[] source, int offset, int length) throws IOException;

    int unread() throws IOException;

    static InputStream input(SocketStreams socket, Closeable closer) {
        return new InputStream() {
            @Override
            public int read() throws IOException {
                byte[] one = new byte[1];
                return read(one, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(one[0]);
            }

            @Override
            public int read(byte[] target, int offset, int length) throws IOException {
                return socket.read(target, offset, length);
            }

            @Override
            public int available() throws IOException {
                return socket.unread();
            }

            @Override
            public void close() throws IOException {
                closer.close();
            }
        };
    }

    static OutputStream output(SocketStreams socket, Closeable closer) {
        return new OutputStream() {
            @Override
            public void write(int value) throws IOException {
                write(new byte[] {(byte) value}, 0, 1);
            }

            @Override
            public void write(byte[] source, int offset, int length) throws IOException {
                socket.write(source, offset, length);
            }

            @Override
            public void close() throws IOException {
                closer.close();
            }
        };
    }
}
