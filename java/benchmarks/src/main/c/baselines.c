/* The natives of Baselines.java: what the benchmarks compare Verbena with. */
#define _GNU_SOURCE
#include <jni.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <string.h>

#define NATIVE(type, name, ...) \
    JNIEXPORT type JNICALL Java_io_verbena_benchmarks_support_Baselines_##name(JNIEnv *env, jclass owner, ##__VA_ARGS__)

NATIVE(jint, empty, jlong argument) { return 0; }

NATIVE(void, copy, jobject target, jobject source, jint times) {
    void *to = (*env)->GetDirectBufferAddress(env, target), *from = (*env)->GetDirectBufferAddress(env, source);
    size_t length = (*env)->GetDirectBufferCapacity(env, source);
    for (int time = 0; time < times; time++) {
        memcpy(to, from, length);
        __asm__ volatile("" ::: "memory");
    }
}

/* Pins this thread to the nth core that it may use, and returns that core's number, or -1. */
NATIVE(jint, pin, jint nth) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores))
        return -1;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && nth-- == 0) {
            CPU_ZERO(&cores);
            CPU_SET(core, &cores);
            return sched_setaffinity(0, sizeof cores, &cores) ? -1 : core;
        }
    }
    return -1;
}

/* Only the stub driver lets a queue pair post without being connected. */
NATIVE(jlong, openStubQueuePair) {
    int count;
    struct ibv_context *context = rdma_get_devices(&count)[0];
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    return (jlong)ibv_create_qp(ibv_alloc_pd(context), &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq});
}

NATIVE(jlong, postAndPoll, jlong queue_pair, jint times) {
    struct ibv_qp *qp = (struct ibv_qp *)queue_pair;
    struct ibv_sge segment = {.length = 64};
    struct ibv_send_wr request = {.sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad;
    struct ibv_wc completion;
    jlong sum = 0;
    for (int time = 0; time < times; time++) {
        request.wr_id = time;
        if (ibv_post_send(qp, &request, &bad) || ibv_poll_cq(qp->send_cq, 1, &completion) != 1 || completion.status)
            return -1;
        sum += completion.wr_id;
    }
    return sum;
}
