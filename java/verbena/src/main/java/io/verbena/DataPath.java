package io.verbena;

/** The hot calls, through JNI. Where FFM is in use, a subclass takes over. Results are those of the C ABI. */
class DataPath {
    static final DataPath CALLS =
            "jni".equalsIgnoreCase(System.getProperty("verbena.dataPath")) ? new DataPath() : Foreign.dataPath();

    String name() {
        return "JNI";
    }

    int postSend(long call, int first, int count) {
        return Native.postSend(call, first, count);
    }

    int postReceive(long call, int first, int count) {
        return Native.postReceive(call, first, count);
    }

    int poll(long call) {
        return Native.poll(call);
    }

    long postSendAndPoll(long send, int count, long poll) {
        return Native.postSendAndPoll(send, count, poll);
    }
}
