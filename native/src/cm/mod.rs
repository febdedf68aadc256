//! The connection manager: which device an address goes to, and the states, deadlines and events of
//! a connection, alike on every provider.

mod connection;
mod events;
mod listener;
mod progress;
mod route;

pub use self::connection::Connection;
pub use self::events::{EventChannel, Sink};
pub use self::listener::Listener;
pub use self::route::{Choice, is_this_host};
