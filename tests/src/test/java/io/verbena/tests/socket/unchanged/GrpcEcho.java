package io.verbena.tests.socket.unchanged;

import io.grpc.CallOptions;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.Server;
import io.grpc.ServerServiceDefinition;
import io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.ServerCalls;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.concurrent.TimeUnit;

/**
 * A gRPC call that echoes, and a stream that sends the result back in pieces. Without Netty's epoll jar, gRPC uses NIO.
 */
final class GrpcEcho implements MethodDescriptor.Marshaller<byte[]> {
    private static final int PIECE = 1000;

    private GrpcEcho() {}

    @Override
    public InputStream stream(byte[] value) {
        return new ByteArrayInputStream(value);
    }

    @Override
    public byte[] parse(InputStream stream) {
        try {
            return stream.readAllBytes();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static MethodDescriptor<byte[], byte[]> method(String name, MethodDescriptor.MethodType type) {
        return MethodDescriptor.newBuilder(new GrpcEcho(), new GrpcEcho())
                .setFullMethodName("Echo/" + name)
                .setType(type)
                .build();
    }

    static byte[] run() throws Exception {
        var whole = method("Whole", MethodDescriptor.MethodType.UNARY);
        var pieces = method("Pieces", MethodDescriptor.MethodType.SERVER_STREAMING);
        var service = ServerServiceDefinition.builder("Echo")
                .addMethod(whole, ServerCalls.asyncUnaryCall((request, answer) -> {
                    answer.onNext(request);
                    answer.onCompleted();
                }))
                .addMethod(pieces, ServerCalls.asyncServerStreamingCall((request, answers) -> {
                    for (int at = 0; at < request.length; at += PIECE) {
                        answers.onNext(Arrays.copyOfRange(request, at, at + PIECE));
                    }
                    answers.onCompleted();
                }));
        Server server = NettyServerBuilder.forAddress(UnchangedPrograms.ANY_PORT)
                .addService(service.build())
                .build()
                .start();
        ManagedChannel channel = NettyChannelBuilder.forAddress(
                        server.getListenSockets().get(0))
                .usePlaintext()
                .build();

        byte[] echoed = ClientCalls.blockingUnaryCall(channel, whole, CallOptions.DEFAULT, UnchangedPrograms.PAYLOAD);
        var streamed = new ByteArrayOutputStream();
        ClientCalls.blockingServerStreamingCall(channel, pieces, CallOptions.DEFAULT, echoed)
                .forEachRemaining(streamed::writeBytes);

        channel.shutdown().awaitTermination(1, TimeUnit.MINUTES);
        server.shutdown().awaitTermination();
        return streamed.toByteArray();
    }
}
