package io.verbena;

/** A right over a {@link MemoryRegion} ({@code enum ibv_access_flags}). The device may always read it locally. */
public enum Access {
    /** The local device may write to it. Receives and RDMA reads need this. */
    LOCAL_WRITE(Abi.ACCESS_LOCAL_WRITE),
    /** Peers may write to it. This needs {@link #LOCAL_WRITE} as well. */
    REMOTE_WRITE(Abi.ACCESS_REMOTE_WRITE),
    /** Peers may read it. */
    REMOTE_READ(Abi.ACCESS_REMOTE_READ);

    private final int flag;

    Access(int flag) {
        this.flag = flag;
    }

    static int flags(Access... rights) {
        int flags = 0;
        for (Access right : rights) {
            flags |= right.flag;
        }
        return flags;
    }
}
