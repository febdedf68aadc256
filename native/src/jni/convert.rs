//! How values cross JNI off the data path.

use std::net::SocketAddr;
use std::time::Duration;

use jni::Env;
use jni::objects::{JByteArray, JLongArray, JString};

use crate::abi::records;
use crate::error::{Result, fail};

pub trait FromJava: Sized {
    type Raw<'local>;
    const SIGNATURE: &'static str;
    fn from_java<'local>(env: &mut Env<'local>, raw: Self::Raw<'local>) -> Result<Self>;
}

pub trait IntoJava {
    type Raw<'local>: Default;
    const SIGNATURE: &'static str;
    fn into_java<'local>(self, env: &mut Env<'local>) -> Result<Self::Raw<'local>>;
}

macro_rules! from_java {
    ($($type:ty: $signature:literal, |$env:pat_param, $value:ident: $raw:ty| $body:expr;)*) => {$(
        impl FromJava for $type {
            type Raw<'local> = $raw;
            const SIGNATURE: &'static str = $signature;
            fn from_java<'local>($env: &mut Env<'local>, $value: Self::Raw<'local>) -> Result<Self> {
                Ok($body)
            }
        }
    )*};
}

macro_rules! into_java {
    ($($type:ty: $signature:literal, |$env:pat_param, $value:ident| -> $raw:ty $body:block)*) => {$(
        impl IntoJava for $type {
            type Raw<'local> = $raw;
            const SIGNATURE: &'static str = $signature;
            fn into_java<'local>(self, $env: &mut Env<'local>) -> Result<Self::Raw<'local>> {
                let $value = self;
                Ok($body)
            }
        }
    )*};
}

from_java! {
    bool: "Z", |_, value: bool| value;
    i32: "I", |_, value: i32| value;
    i64: "J", |_, value: i64| value;
    u64: "J", |_, value: i64| value as u64;
    Duration: "J", |_, nanos: i64| Duration::from_nanos(nanos.max(0) as u64);
    String: "Ljava/lang/String;", |env, text: JString<'local>| text.try_to_string(env)?;
    SocketAddr: "Ljava/lang/String;", |env, text: JString<'local>| parse_address(&text.try_to_string(env)?)?;
    Vec<SocketAddr>: "Ljava/lang/String;", |env, text: JString<'local>| {
        text.try_to_string(env)?.split('\n').map(parse_address).collect::<Result<_>>()?
    };
    Vec<u8>: "[B", |env, bytes: JByteArray<'local>| env.convert_byte_array(&bytes)?;
    Vec<i64>: "[J", |env, array: JLongArray<'local>| {
        let mut values = vec![0; array.len(env)?];
        array.get_region(env, 0, &mut values)?;
        values
    };
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    text.parse()
        .map_err(|_| fail!(ARGUMENT, "Cannot use {text}: it is not an IP address and a port."))
}

/// Records cross as arrays.
macro_rules! records {
    ($($record:ident),*) => {
        from_java! {$(
            records::$record: "[J", |env, array: JLongArray<'local>| Vec::<i64>::from_java(env, array)?[..].into();
        )*}
    };
}

records!(
    Attributes,
    GroupSettings,
    QueuePairAddress,
    QueueInitAttributes,
    Retries,
    Route,
    StreamSettings
);

into_java! {
    (): "V", |_, nothing| -> () { nothing }
    bool: "Z", |_, value| -> bool { value }
    u32: "I", |_, value| -> i32 { value as i32 }
    u64: "J", |_, value| -> i64 { value as i64 }
    String: "Ljava/lang/String;", |env, text| -> JString<'local> { env.new_string(text)? }
    Vec<u8>: "[B", |env, bytes| -> JByteArray<'local> { env.byte_array_from_slice(&bytes)? }
    Vec<i64>: "[J", |env, values| -> JLongArray<'local> {
        let array = JLongArray::new(env, values.len())?;
        array.set_region(env, 0, &values)?;
        array
    }
}
