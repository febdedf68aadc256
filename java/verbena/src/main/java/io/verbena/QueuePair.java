package io.verbena;

import java.util.List;

/**
 * A send queue and a receive queue, reliably connected to one peer ({@code ibv_qp}). Threads may share one.
 *
 * <p>Made by {@link ProtectionDomain#createQueuePair}, and connected by giving it to a {@link Connection}. A request
 * holds its slot in its queue until its completion is polled; an unsignaled send, until a later one's is.
 *
 * <p>The methods that take requests refuse the whole list, and post nothing, if any request is at fault. They throw
 * {@link IllegalArgumentException} for more requests than the queue's depth, too many segments, too much inline data, a
 * region of another domain, or one that lacks {@link Access#LOCAL_WRITE} and would be written.
 */
public final class QueuePair implements AutoCloseable {
    /** A queue pair's state ({@code enum ibv_qp_state}). */
    public enum State {
        /** It takes no requests. */
        RESET,
        /** It takes receives, and is not connected yet. A new queue pair is in this state. */
        INITIALIZED,
        /** It is being connected. */
        READY_TO_RECEIVE,
        /** It is connected. */
        READY_TO_SEND,
        /** Its send queue is paused. */
        DRAINING,
        /** A request has failed or the connection has ended. All requests now complete as flushed. */
        ERROR
    }

    final long handle;
    private final long[] facts;

    QueuePair(long[] facts) {
        this.handle = facts[Abi.QUEUE_PAIR_HANDLE];
        this.facts = facts;
    }

    /** Returns the number that its completions carry ({@code qp_num}). */
    public int number() {
        return (int) facts[Abi.QUEUE_PAIR_NUMBER];
    }

    /** Returns the send queue's depth, as the device granted it. */
    public int sendDepth() {
        return (int) facts[Abi.QUEUE_PAIR_SEND_DEPTH];
    }

    /** Returns the receive queue's depth, as the device granted it. */
    public int receiveDepth() {
        return (int) facts[Abi.QUEUE_PAIR_RECEIVE_DEPTH];
    }

    /** Returns how many segments a send, write or read may have. */
    public int sendSegments() {
        return (int) facts[Abi.QUEUE_PAIR_SEND_SEGMENTS];
    }

    /** Returns how many segments a receive may have. */
    public int receiveSegments() {
        return (int) facts[Abi.QUEUE_PAIR_RECEIVE_SEGMENTS];
    }

    /** Returns how many bytes an inline request may have. */
    public int inlineSize() {
        return (int) facts[Abi.QUEUE_PAIR_INLINE_SIZE];
    }

    /** Asks the device for the state ({@code ibv_query_qp}). */
    public State state() throws RdmaException {
        return switch (Native.queuePairState(handle)) {
            case Abi.QUEUE_PAIR_STATE_RESET -> State.RESET;
            case Abi.QUEUE_PAIR_STATE_INITIALIZED -> State.INITIALIZED;
            case Abi.QUEUE_PAIR_STATE_READY_TO_RECEIVE -> State.READY_TO_RECEIVE;
            case Abi.QUEUE_PAIR_STATE_READY_TO_SEND -> State.READY_TO_SEND;
            case Abi.QUEUE_PAIR_STATE_DRAINING -> State.DRAINING;
            default -> State.ERROR;
        };
    }

    /** Writes sends, writes and reads to native memory once, to be posted many times. It posts nothing yet. */
    public PostSend prepareSend(SendRequest... requests) throws RdmaException {
        return prepareSend(List.of(requests));
    }

    /** As {@link #prepareSend(SendRequest...)}. */
    public PostSend prepareSend(List<SendRequest> requests) throws RdmaException {
        List<SendRequest> list = List.copyOf(requests);
        return new PostSend(Native.prepareSend(handle, WorkRequest.encode(list)), list);
    }

    /** Writes receives to native memory once, to be posted many times. It posts nothing yet. */
    public PostReceive prepareReceive(ReceiveRequest... requests) throws RdmaException {
        return prepareReceive(List.of(requests));
    }

    /** As {@link #prepareReceive(ReceiveRequest...)}. */
    public PostReceive prepareReceive(List<ReceiveRequest> requests) throws RdmaException {
        List<ReceiveRequest> list = List.copyOf(requests);
        return new PostReceive(Native.prepareReceive(handle, WorkRequest.encode(list)), list);
    }

    /**
     * Posts sends, writes and reads once ({@code ibv_post_send}). It allocates; {@link PostSend} does not.
     *
     * @return how many were accepted, as for {@link PostSend#execute()}
     * @throws IllegalStateException if the queue pair is not connected yet
     */
    public int postSend(SendRequest... requests) throws RdmaException {
        return Native.postSendOnce(handle, WorkRequest.encode(List.of(requests)));
    }

    /**
     * Posts receives once ({@code ibv_post_recv}). It allocates; {@link PostReceive} does not.
     *
     * @return how many were accepted, as for {@link PostReceive#execute()}
     */
    public int postReceive(ReceiveRequest... requests) throws RdmaException {
        return Native.postReceiveOnce(handle, WorkRequest.encode(List.of(requests)));
    }

    /**
     * Destroys the queue pair ({@code ibv_destroy_qp}) and ends its connection.
     *
     * <p>Requests that have not completed are dropped with no completion, and most devices also drop completions that
     * have not been polled. So wait for the last send first. To get every request back, call {@link
     * Connection#disconnect()} and poll before closing.
     */
    @Override
    public void close() {
        Native.close(handle);
    }

    @Override
    public String toString() {
        return "QueuePair[" + number() + "]";
    }
}
