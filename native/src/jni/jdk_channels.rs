//! Calls into the JDK's private `sun.nio.ch` classes, which sockets need and only JNI can reach:
//! the default selector provider, a channel's file descriptor, and the release of a closed channel.

use std::ffi::c_void;

use jni::objects::{JClass, JObject};
use jni::{EnvUnowned, jni_sig, jni_str};

use super::{Method, run};

extern "system" fn provider<'local>(
    env: EnvUnowned<'local>,
    class: JClass<'local>,
) -> JObject<'local> {
    run(env, &class, |env| {
        let holder = env.find_class(jni_str!("sun/nio/ch/DefaultSelectorProvider"))?;
        let signature = jni_sig!("()Lsun/nio/ch/SelectorProviderImpl;");
        Ok(env.call_static_method(holder, jni_str!("get"), signature, &[])?.l()?)
    })
}

extern "system" fn descriptor<'local>(
    env: EnvUnowned<'local>,
    class: JClass<'local>,
    channel: JObject<'local>,
) -> i32 {
    run(env, &class, |env| {
        Ok(env.call_method(&channel, jni_str!("getFDVal"), jni_sig!("()I"), &[])?.i()?)
    })
}

/// A channel that is closed while it is registered keeps its file descriptor until its selector
/// calls `kill`.
extern "system" fn release<'local>(
    env: EnvUnowned<'local>,
    class: JClass<'local>,
    channel: JObject<'local>,
) {
    run(env, &class, |env| {
        Ok(env.call_method(&channel, jni_str!("kill"), jni_sig!("()V"), &[]).map(drop)?)
    });
}

pub(super) fn methods() -> Vec<Method> {
    vec![
        (
            "jdkProvider",
            "()Ljava/nio/channels/spi/SelectorProvider;".into(),
            provider as *mut c_void,
        ),
        (
            "descriptorOf",
            "(Ljava/nio/channels/SelectableChannel;)I".into(),
            descriptor as *mut c_void,
        ),
        (
            "releaseChannel",
            "(Ljava/nio/channels/SelectableChannel;)V".into(),
            release as *mut c_void,
        ),
    ]
}
