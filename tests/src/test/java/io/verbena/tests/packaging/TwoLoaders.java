package io.verbena.tests.packaging;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.FutureTask;

/** Receives a message from Verbena in another class loader, and prints it and the libraries that are mapped. */
final class TwoLoaders {
    private static final Duration TIMEOUT = Duration.ofSeconds(60);

    /** Runs in the other class loader, and so on that loader's copy of Verbena. */
    static final class Client {
        private Client() {}

        static void send(int port, String text) throws Exception {
            byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
            try (Connection connection = Connection.resolve("localhost", port);
                    ProtectionDomain domain = connection.device().createProtectionDomain();
                    CompletionQueue queue = connection.device().createCompletionQueue(256);
                    QueuePair queuePair = domain.createQueuePair(queue);
                    MemoryRegion region = domain.allocate(bytes.length)) {
                connection.connect(queuePair);
                queuePair.postSend(
                        SendRequest.send(region.put(0, bytes), 0, bytes.length).signaled());
                queue.await(TIMEOUT).check();
            }
        }
    }

    private TwoLoaders() {}

    private static URL homeOf(Class<?> type) {
        return type.getProtectionDomain().getCodeSource().getLocation();
    }

    public static void main(String[] args) throws Exception {
        URL[] classPath = {homeOf(Listener.class), homeOf(Client.class)};
        try (var other = new URLClassLoader(classPath, ClassLoader.getPlatformClassLoader());
                Listener listener = Listener.bind(0)) {
            Method send = other.loadClass(Client.class.getName()).getDeclaredMethod("send", int.class, String.class);
            send.setAccessible(true);
            var client = new FutureTask<>(() -> send.invoke(null, listener.port(), "across class loaders"));
            new Thread(client).start();
            try (Connection connection = listener.awaitRequest(TIMEOUT);
                    ProtectionDomain domain = connection.device().createProtectionDomain();
                    CompletionQueue queue = connection.device().createCompletionQueue(256);
                    QueuePair queuePair = domain.createQueuePair(queue);
                    MemoryRegion region = domain.allocate(64, Access.LOCAL_WRITE)) {
                queuePair.postReceive(ReceiveRequest.into(region, 0, 64));
                connection.accept(queuePair);
                int length = (int) queue.await(TIMEOUT).check().length();
                System.out.println("received " + StandardCharsets.UTF_8.decode(region.buffer(0, length)));
                client.get();
            }
        }
        Files.readAllLines(Path.of("/proc/self/maps")).stream()
                .filter(mapping -> mapping.contains("libverbena"))
                .map(mapping -> mapping.substring(mapping.indexOf('/')))
                .distinct()
                .forEach(System.out::println);
    }
}
