//! Natives for sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::View;
use super::natives;
use super::verbs::optional;
use crate::abi::records::StreamSettings;
use crate::cm::Choice;
use crate::handle::{self, Handle, get};
use crate::stream::{self, Selector, Source, Stream, StreamListener};
use crate::verbs::Device;

const ATTEMPT: &str = "use a socket";

natives! {
    fn connectStream(remote: SocketAddr, source: SocketAddr, device: Handle, settings: StreamSettings) -> Vec<i64> {
        let device = optional::<Device>(device, "connect a socket")?;
        let choice = Choice { device: device.as_deref(), source: Some(source), ..Choice::default() };
        Ok(Stream::connect(remote, choice, settings)?.publish()?.into())
    }

    fn describeStream(handle: Handle) -> String {
        Ok(get::<Stream>(handle, ATTEMPT)?.describe())
    }

    fn viewStream(address: u64, length: i32) -> View {
        Ok(View { address, length: length as usize })
    }

    fn keepStreamAlive(handle: Handle, period: Duration) -> () {
        get::<Stream>(handle, ATTEMPT).map(|stream| stream.keep_alive(period))
    }

    fn disconnectStream(handle: Handle, abruptly: bool) -> () {
        get::<Stream>(handle, ATTEMPT).map(|stream| stream.leave(abruptly))
    }

    fn streamTotals() -> Vec<i64> {
        Ok(stream::totals().map(|bytes| bytes as i64).into())
    }

    fn openStreamListener(address: SocketAddr, device: Handle, settings: StreamSettings, welcome: Vec<u8>) -> Handle {
        let device = optional::<Device>(device, "bind a server socket")?;
        let choice = Choice { device: device.as_deref(), ..Choice::default() };
        handle::insert(StreamListener::bind(address, choice, settings, welcome)?)
    }

    fn streamListenerPort(handle: Handle) -> u32 {
        Ok(get::<StreamListener>(handle, ATTEMPT)?.port().into())
    }

    fn setListenerReceiveBuffer(doorman: Handle, bytes: u64) -> () {
        get::<StreamListener>(doorman, ATTEMPT).map(|doorman| doorman.set_receive_buffer(bytes))
    }

    fn acceptStream(doorman: Handle) -> Vec<i64> {
        let stream = get::<StreamListener>(doorman, ATTEMPT)?.accept()?;
        Ok(stream.map(Stream::publish).transpose()?.map(Vec::from).unwrap_or_default())
    }

    fn openSelector() -> Handle {
        handle::insert(Selector::new()?)
    }

    fn setSelectorEntry(selector: Handle, token: i32, source: Handle, descriptor: i32, interest: i32) -> () {
        // One that has just been closed has had its key cancelled.
        let source = match handle::is_for::<StreamListener>(source) {
            true => get::<StreamListener>(source, ATTEMPT).ok().map(|source| source as Arc<dyn Source>),
            false => handle::is_for::<Stream>(source).then(|| get::<Stream>(source, ATTEMPT).ok()).flatten().map(|source| source as _),
        };
        let descriptor = (descriptor >= 0).then_some(descriptor);
        get::<Selector>(selector, "select")?.set(token as u32, source, descriptor, interest as u32)
    }
}

pub mod quick {
    use super::*;
    use crate::jni::data_path_natives;
    use crate::sync::gate;

    data_path_natives! {
        fn isStreamConnected(handle: Handle) {
            Stream::cross(handle, false, |circuit, _| circuit.is_connected().map(u64::from))
        }

        fn peekStream(handle: Handle) {
            Stream::cross(handle, true, #[inline(always)] |circuit, guard| circuit.peek(guard))
        }

        fn consumeStream(handle: Handle, length: i32) {
            Stream::cross(handle, false, #[inline(always)] |circuit, guard| Ok(circuit.consume(length as u32, guard)))
        }

        fn claimStream(handle: Handle) {
            Stream::cross(handle, true, #[inline(always)] |circuit, guard| circuit.claim(guard))
        }

        fn commitStream(handle: Handle, length: i32) {
            Stream::cross(handle, true, #[inline(always)] |circuit, guard| circuit.commit(length as u32, guard))
        }

        fn streamAvailable(handle: Handle) {
            Stream::cross(handle, true, |circuit, guard| {
                circuit.pump(guard);
                Ok(circuit.protocol.inflow.unread().into())
            })
        }

        fn shutDownStream(handle: Handle, reads: bool) {
            Stream::cross(handle, true, |circuit, guard| {
                if reads { circuit.protocol.shut_reads() } else { circuit.protocol.writes_shut = true }
                circuit.pump(guard);
                Ok(0)
            })
        }

        fn armStream(handle: Handle, interest: i32) {
            let guard = gate::enter();
            Ok(handle::borrow::<Stream>(handle, ATTEMPT, &guard)?.look(interest as u32, true, &guard).into())
        }

        fn pollSelector(handle: Handle, how: i32) {
            let guard = gate::enter();
            Ok(handle::borrow::<Selector>(handle, "select", &guard)?.look(how as u32, &guard))
        }

        fn selectorResult(handle: Handle, index: i32) {
            Ok(handle::borrow::<Selector>(handle, "select", &gate::enter())?.finding(index as usize))
        }
    }
}
