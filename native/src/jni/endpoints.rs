//! Natives for endpoints. Endpoints, acceptors, peers and leases are ids within their group.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::natives;
use super::verbs::optional;
use crate::abi::records::GroupSettings;
use crate::error::Result;
use crate::handle::{Handle, get};
use crate::message::{Group, Purpose, acquire_for_send, first_cause, over_budget};
use crate::verbs::Device;

fn group(handle: Handle) -> Result<Arc<Group>> {
    get(handle, "use an endpoint or a buffer")
}

fn longs(values: impl IntoIterator<Item = u64>) -> Vec<i64> {
    values.into_iter().map(|value| value as i64).collect()
}

natives! {
    fn openGroup(settings: GroupSettings, device: Handle) -> Vec<i64> {
        let device = optional::<Device>(device, "open an endpoint group")?;
        Ok(Group::open(settings, device.as_deref().cloned())?.into())
    }

    fn progressGroup(handle: Handle) -> bool {
        let group = group(handle)?;
        group.progress_loop.lock().progress(&group)
    }

    fn groupBackoffNanos(handle: Handle) -> u64 {
        let group = group(handle)?;
        Ok(group.progress_loop.lock().backoff(&group).as_nanos() as u64)
    }

    fn armGroup(handle: Handle) -> u64 {
        let group = group(handle)?;
        Ok(group.progress_loop.lock().arm(&group)?.as_nanos() as u64)
    }

    fn takeResults(handle: Handle) -> Vec<i64> {
        let results = group(handle)?.with_state(|state, _| Ok(state.cx.tasks.take_results()))?;
        // A failure is a token with no value after it.
        Ok(longs(results.into_iter().flat_map(|(token, value)| [Some(token), value]).flatten()))
    }

    fn throwFailedResult(handle: Handle) -> () {
        group(handle)?.with_state(|state, _| state.cx.tasks.take_failure())
    }

    fn cancel(handle: Handle, owner: u64, peer: u64, token: u64) -> bool {
        Ok(group(handle).and_then(|group| group.with_state(|state, _| Ok(state.cancel(owner, peer, token)))).unwrap_or(false))
    }

    fn hasConnectionEnded(handle: Handle, endpoint: u64, peer: u64) -> bool {
        group(handle)?.with_state(|state, _| Ok(first_cause::has_ended(state, endpoint, peer)))
    }

    fn checkEndpoint(handle: Handle, endpoint: u64) -> () {
        group(handle)?.with_state(|state, guard| first_cause::check(state, endpoint, "use the endpoint", guard))
    }

    fn acquireForSend(handle: Handle, endpoint: u64, length: u64, is_copy: bool, token: u64) -> u64 {
        let purpose = Purpose::of_acquire(length, is_copy, true);
        group(handle)?.with_state(|state, guard| acquire_for_send(state, endpoint, (length, purpose), token, guard))
    }

    fn doReceivesAwaitMemory(handle: Handle) -> bool {
        Ok(group(handle).and_then(|group| group.with_state(|state, _| Ok(state.cx.pool.has_waiting_receives()))).unwrap_or(false))
    }

    fn failGroup(handle: Handle, cause: String) -> () {
        // It may have been closed meanwhile.
        group(handle).map(|group| group.fail(&cause)).or(Ok(()))
    }

    fn counters(handle: Handle, endpoint: u64) -> Vec<i64> {
        let found = group(handle).and_then(|group| group.with_state(|state, _| Ok(state.counters(endpoint))));
        Ok(found.ok().flatten().map(Vec::from).unwrap_or_default())
    }

    fn openAcceptor(handle: Handle, address: SocketAddr, kind: i32) -> Vec<i64> {
        Ok(group(handle)?.listen(address, kind as u32)?.into())
    }

    fn closeAcceptor(handle: Handle, acceptor: u64) -> () {
        // A closed group has closed its acceptors already.
        group(handle).and_then(|group| group.close_acceptor(acceptor)).or(Ok(()))
    }

    fn acceptEndpoint(handle: Handle, acceptor: u64, token: u64) -> u64 {
        group(handle)?.with_state(|state, _| state.accept(acceptor, token))
    }

    fn connectEndpoint(handle: Handle, addresses: Vec<SocketAddr>, is_rpc: bool, token: u64) -> u64 {
        group(handle)?.connect(addresses, is_rpc, token)
    }

    fn describeEndpoint(handle: Handle, endpoint: u64, peer: u64) -> String {
        group(handle)?.with_state(|state, _| Ok(state.endpoints.get(endpoint).and_then(|endpoint| endpoint.describe(peer)).unwrap_or_default()))
    }

    fn endpointIds(handle: Handle) -> Vec<i64> {
        Ok(group(handle).and_then(|group| group.with_state(|state, _| Ok(longs(state.endpoints.ids_where(|_| true))))).unwrap_or_default())
    }

    fn shutDownEndpoint(handle: Handle, endpoint: u64, linger: Duration, token: u64) -> () {
        group(handle)?.shut_down_endpoint(endpoint, linger, token)
    }

    fn insertPeer(handle: Handle, endpoint: u64, addresses: Vec<SocketAddr>, identity: u64) -> u64 {
        group(handle)?.insert_peer(endpoint, addresses, identity)
    }

    fn removePeer(handle: Handle, endpoint: u64, peer: u64) -> () {
        group(handle)?.with_state(|state, _| {
            if state.endpoints.get(endpoint).is_some() {
                state.closer(endpoint).remove_peer(peer);
            }
            Ok(())
        })
    }

    fn allocateShared(handle: Handle, length: i64, rights: i32) -> u64 {
        group(handle)?.lease_dedicated(length, rights as u32, None)
    }

    fn mapShared(handle: Handle, path: String, offset: u64, length: i64) -> u64 {
        group(handle)?.lease_dedicated(length, 0, Some((&path, offset)))
    }

    fn viewSlab(handle: Handle, slab: u64) -> Vec<i64> {
        let (info, is_read_only) = group(handle)?.view_slab(slab)?;
        Ok([info.into(), vec![is_read_only.into()]].concat())
    }

    fn share(handle: Handle, endpoint: u64, lease: u64, length: u64) -> Vec<i64> {
        group(handle)?.share(endpoint, lease, length).map(Vec::from)
    }

    fn throwOverBudget(handle: Handle, length: u64) -> () {
        group(handle)?.with_state(|state, _| Err(over_budget(&state.cx.pool, length)))
    }

    fn trimPool(handle: Handle) -> () {
        group(handle)?.trim()
    }
}

pub mod data_path {
    use crate::handle::Handle;
    use crate::jni::data_path_natives;
    use crate::message::{Filter, Group, Purpose, RemoteOperation};

    data_path_natives! {
        fn acquire(group: Handle, length: u64, is_copy: bool, is_in_turn: bool, closed_lease: u64, token: u64) {
            Group::acquire(group, (length, Purpose::of_acquire(length, is_copy, is_in_turn)), closed_lease, token)
        }

        fn slice(group: Handle, lease: u64, offset: u64, length: u64) {
            Group::data_path_call(group, |state, _| state.cx.leases.slice(lease, offset, length, &mut state.cx.pool))
        }

        fn release(group: Handle, lease: u64) {
            // Closing the group has released every lease already.
            _ = Group::release(group, lease);
            Ok(0)
        }

        fn sendMessage(group: Handle, endpoint: u64, peer: u64, prefix: u64, lease: u64, length: u64, tag: u64, mode: i32, token: u64) {
            Group::data_path_call(group, #[inline(always)] |state, guard| {
                state.send((endpoint, peer), (prefix, lease, length), tag, (mode as u32, token), guard).map(u64::from)
            })
        }

        fn tryReceiveMessage(group: Handle, endpoint: u64, peer: u64, tag: u64, mask: u64, closed_lease: u64) {
            Group::data_path_call(group, #[inline(always)] |state, guard| {
                state.release(closed_lease);
                state.try_receive(endpoint, Filter { peer, tag, mask }, guard)
            })
        }

        fn receiveMessage(group: Handle, endpoint: u64, peer: u64, tag: u64, mask: u64, token: u64) {
            Group::data_path_call(group, |state, guard| state.receive(endpoint, Filter { peer, tag, mask }, token, guard).map(|()| 0))
        }

        fn startTransfer(
            group: Handle, endpoint: u64, opcode: i32, lease: u64, offset: u64, length: u64, address: u64, key: i32,
            is_readable: bool, operand: u64, swap: u64, token: u64, is_first: bool, is_last: bool,
        ) {
            let operation = RemoteOperation { opcode: opcode as u32, address, key: key as u32, is_readable, operand, swap };
            Group::data_path_call(group, |state, guard| state.start_transfer(endpoint, operation, state.cx.leases.range(lease, offset, length)?, token, (is_first, is_last), guard))
        }

        fn hasFinished(group: Handle, endpoint: u64, ticket: u64, token: u64) {
            Group::data_path_call(group, |state, guard| state.has_finished(endpoint, ticket, token, guard).map(u64::from))
        }
    }
}
