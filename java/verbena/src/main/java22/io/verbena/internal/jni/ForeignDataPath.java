package io.verbena.internal.jni;

import static java.lang.foreign.ValueLayout.JAVA_BOOLEAN;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;

/**
 * The hot calls as critical downcalls, which skip the JVM's thread transition and so hold up safepoints while they run.
 * The last argument tells native code that the call is critical. If it would take long, it returns "retry", and the
 * call is repeated through JNI.
 */
final class ForeignDataPath extends DataPath {
    private static final MethodHandle POST_SEND = link("verbena_post_send", JAVA_INT, JAVA_LONG, JAVA_INT, JAVA_INT);
    private static final MethodHandle POST_RECEIVE =
            link("verbena_post_receive", JAVA_INT, JAVA_LONG, JAVA_INT, JAVA_INT);
    private static final MethodHandle POLL = link("verbena_poll", JAVA_INT, JAVA_LONG);
    private static final MethodHandle POST_SEND_AND_POLL =
            link("verbena_post_send_and_poll", JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_LONG);

    @SuppressWarnings("restricted")
    private static MethodHandle link(String name, MemoryLayout result, MemoryLayout... parameters) {
        var signature = FunctionDescriptor.of(result, parameters).appendArgumentLayouts(JAVA_BOOLEAN);
        // A SymbolLookup searches the whole class loader, and could find a shaded Verbena's copy of the library.
        var code = MemorySegment.ofAddress(Native.exportAddress(name));
        return Linker.nativeLinker().downcallHandle(code, signature, Linker.Option.critical(false));
    }

    @Override
    public String name() {
        return "FFM";
    }

    @Override
    public int postSend(long call, int first, int count) {
        try {
            int result = (int) POST_SEND.invokeExact(call, first, count, true);
            return result != Abi.RESULT_RETRY ? result : super.postSend(call, first, count);
        } catch (Throwable e) {
            throw rethrown(e);
        }
    }

    @Override
    public int postReceive(long call, int first, int count) {
        try {
            int result = (int) POST_RECEIVE.invokeExact(call, first, count, true);
            return result != Abi.RESULT_RETRY ? result : super.postReceive(call, first, count);
        } catch (Throwable e) {
            throw rethrown(e);
        }
    }

    @Override
    public int poll(long call) {
        try {
            int result = (int) POLL.invokeExact(call, true);
            return result != Abi.RESULT_RETRY ? result : super.poll(call);
        } catch (Throwable e) {
            throw rethrown(e);
        }
    }

    @Override
    public long postSendAndPoll(long send, int count, long poll) {
        try {
            long results = (long) POST_SEND_AND_POLL.invokeExact(send, count, poll, true);
            if ((int) (results >> Integer.SIZE) == Abi.RESULT_RETRY) {
                return super.postSendAndPoll(send, count, poll);
            }
            if ((int) results == Abi.RESULT_RETRY) {
                return (results & (-1L << Integer.SIZE)) | Integer.toUnsignedLong(super.poll(poll));
            }
            return results;
        } catch (Throwable e) {
            throw rethrown(e);
        }
    }

    /** A downcall throws only what any Java call can, such as {@link StackOverflowError}. */
    private static Error rethrown(Throwable thrown) {
        return thrown instanceof Error error ? error : new LinkageError("A downcall failed.", thrown);
    }
}
