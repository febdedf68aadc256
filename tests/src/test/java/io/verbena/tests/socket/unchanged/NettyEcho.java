package io.verbena.tests.socket.unchanged;

import io.netty.bootstrap.Bootstrap;
import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.SimpleChannelInboundHandler;
import io.netty.channel.nio.NioIoHandler;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.channel.socket.nio.NioSocketChannel;
import io.netty.handler.codec.FixedLengthFrameDecoder;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** An echo through Netty's NIO transport. */
final class NettyEcho {
    private NettyEcho() {}

    static byte[] run() throws Exception {
        var loops = new MultiThreadIoEventLoopGroup(2, NioIoHandler.newFactory());
        var answer = new CompletableFuture<byte[]>();
        Channel server = new ServerBootstrap()
                .group(loops)
                .channel(NioServerSocketChannel.class)
                .childHandler(new ChannelInboundHandlerAdapter() {
                    @Override
                    public void channelRead(ChannelHandlerContext context, Object bytes) {
                        context.writeAndFlush(bytes);
                    }
                })
                .bind(UnchangedPrograms.ANY_PORT)
                .sync()
                .channel();
        Channel client = new Bootstrap()
                .group(loops)
                .channel(NioSocketChannel.class)
                .handler(new FixedLengthFrameDecoder(UnchangedPrograms.SIZE))
                .connect(server.localAddress())
                .sync()
                .channel();
        client.pipeline().addLast(new SimpleChannelInboundHandler<ByteBuf>() {
            @Override
            protected void channelRead0(ChannelHandlerContext context, ByteBuf frame) {
                answer.complete(ByteBufUtil.getBytes(frame));
            }
        });

        client.writeAndFlush(Unpooled.wrappedBuffer(UnchangedPrograms.PAYLOAD));
        byte[] echoed = answer.get();

        loops.shutdownGracefully(0, 10, TimeUnit.SECONDS).sync();
        return echoed;
    }
}
