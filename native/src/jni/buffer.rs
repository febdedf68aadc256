//! Direct byte buffers, in both directions.

use jni::objects::{JByteBuffer, JObject};
use jni::refs::Global;
use jni::{Env, sys};

use super::convert::{FromJava, IntoJava};
use crate::error::Result;

/// A direct buffer that cannot be collected, and so freed, while this exists.
pub struct PinnedBuffer {
    pub start: *mut u8,
    pub length: usize,
    pub pin: Global<JObject<'static>>,
}

impl FromJava for PinnedBuffer {
    type Raw<'local> = JByteBuffer<'local>;
    const SIGNATURE: &'static str = "Ljava/nio/ByteBuffer;";

    fn from_java<'local>(env: &mut Env<'local>, buffer: JByteBuffer<'local>) -> Result<Self> {
        Ok(Self {
            start: env.get_direct_buffer_address(&buffer)?,
            length: env.get_direct_buffer_capacity(&buffer)?,
            pin: env.new_global_ref(JObject::from(buffer))?,
        })
    }
}

/// A range for which Java keeps the memory mapped as long as the buffer is reachable.
pub struct View {
    pub address: u64,
    pub length: usize,
}

impl IntoJava for View {
    type Raw<'local> = JByteBuffer<'local>;
    const SIGNATURE: &'static str = "Ljava/nio/ByteBuffer;";

    fn into_java<'local>(self, env: &mut Env<'local>) -> Result<JByteBuffer<'local>> {
        // SAFETY: `MemoryRegion.buffer` checks the range, and ties the mapping to the buffer.
        Ok(unsafe { env.new_direct_byte_buffer(self.address as *mut u8, self.length) }?)
    }
}

/// Reads a reference field whatever its access, which is how Java learns who owns a buffer's memory.
pub(super) extern "system" fn read_field(
    env: *mut sys::JNIEnv,
    _class: sys::jclass,
    object: sys::jobject,
    field: sys::jobject,
) -> sys::jobject {
    // SAFETY: `env` is this thread's, and Java passes a reference field of the object's own class.
    unsafe {
        let functions = &(**env).v1_2;
        (functions.GetObjectField)(env, object, (functions.FromReflectedField)(env, field))
    }
}
