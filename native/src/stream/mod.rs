//! Byte streams that speak the rsockets protocol, and a selector over them and kernel descriptors.

mod background;
mod flow_control;
mod io;
mod listener;
mod protocol;
mod registry;
mod selectable;
mod selector;
mod send_buffer;
mod socket;
mod wire_format;

pub use self::listener::StreamListener;
pub use self::registry::totals;
pub use self::selectable::Source;
pub use self::selector::Selector;
pub use self::socket::Stream;
