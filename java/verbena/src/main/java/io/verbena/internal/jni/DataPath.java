package io.verbena.internal.jni;

/** The hot calls, through JNI. Where FFM is in use, a subclass takes over. Results are those of the C ABI. */
public class DataPath {
    public static final DataPath CALLS =
            "jni".equalsIgnoreCase(System.getProperty("verbena.dataPath")) ? new DataPath() : NativeAccess.dataPath();

    public String name() {
        return "JNI";
    }

    public int postSend(long call, int first, int count) {
        return Native.postSend(call, first, count);
    }

    public int postReceive(long call, int first, int count) {
        return Native.postReceive(call, first, count);
    }

    public int poll(long call) {
        return Native.poll(call);
    }

    public long postSendAndPoll(long send, int count, long poll) {
        return Native.postSendAndPoll(send, count, poll);
    }
}
