//! Byte streams that speak the rsockets protocol, and a selector over them and kernel descriptors.

mod circuit;
mod doorman;
mod flow;
mod protocol;
mod roll;
mod selector;
mod socket;
mod source;
mod staging;
mod tending;
mod wire;

pub use self::doorman::StreamListener;
pub use self::roll::totals;
pub use self::selector::Selector;
pub use self::socket::Stream;
pub use self::source::Source;
