//! Natives for devices, their ports, their events and the embedded device's faults.

use std::sync::Arc;

use super::natives;
use crate::abi::codes::capability;
use crate::error::Result;
use crate::handle::{self, Handle, get};
use crate::provider::async_events::Subscription;
use crate::provider::embedded::faults;
use crate::verbs::{Device, QueuePair};

fn port(device: Handle, number: i32) -> Result<(Arc<Device>, u8)> {
    let device = get::<Device>(device, "query a port")?;
    device.port_number(number as u64).map(|number| (device, number))
}

fn fault_target(queue_pair: Handle) -> Result<Arc<dyn crate::provider::QueuePair>> {
    let queue_pair = get::<QueuePair>(queue_pair, "inject a fault")?;
    queue_pair.domain.device.require(capability::FAULTS, "inject a fault")?;
    Ok(queue_pair.backend.clone())
}

natives! {
    fn deviceNames() -> String {
        Ok(Device::names().join("\n"))
    }

    fn checkHardware() -> () {
        Device::check_hardware()
    }

    fn openDevice(name: String) -> Handle {
        handle::insert(Arc::new(Device::open(&name)?))
    }

    fn openDefaultDevice() -> Handle {
        handle::insert(Arc::new(Device::open_default()?))
    }

    fn deviceName(device: Handle) -> String {
        Ok(get::<Device>(device, "query a device")?.name().into())
    }

    fn deviceFirmware(device: Handle) -> String {
        Ok(get::<Device>(device, "query a device")?.0.firmware())
    }

    fn deviceInfo(device: Handle) -> Vec<i64> {
        Ok(get::<Device>(device, "query a device")?.info().into())
    }

    fn portInfo(device: Handle, number: i32) -> Vec<i64> {
        Ok(get::<Device>(device, "query a port")?.port(number as u64)?.into())
    }

    fn checkPort(device: Handle, number: i32) -> () {
        get::<Device>(device, "query a port")?.usable_port(number as u64, "carry traffic").map(drop)
    }

    fn gids(device: Handle, number: i32) -> Vec<i64> {
        let (device, number) = port(device, number)?;
        Ok(device.0.gids(number)?.into_iter().flat_map(Vec::from).collect())
    }

    fn partitionKeys(device: Handle, number: i32) -> Vec<i64> {
        let (device, number) = port(device, number)?;
        Ok(device.0.partition_keys(number)?.into_iter().map(i64::from).collect())
    }

    fn interfaces(device: Handle, number: i32) -> String {
        let (device, number) = port(device, number)?;
        Ok(device.0.interfaces(number)?.join("\n"))
    }

    fn interfaceName(index: i32) -> String {
        Ok(nix::net::if_::if_indextoname(index as u32).unwrap_or_default().to_string_lossy().into_owned())
    }

    fn subscribe(device: Handle) -> Handle {
        handle::insert(get::<Device>(device, "listen for events")?.0.events().subscribe())
    }

    fn nextDeviceEvent(subscription: Handle) -> Vec<i64> {
        Ok(get::<Subscription>(subscription, "wait for an event")?.next().map(Vec::from).unwrap_or_default())
    }

    fn checkFaults(device: Handle) -> () {
        get::<Device>(device, "inject a fault")?.require(capability::FAULTS, "inject faults")
    }

    fn setPortDown(down: bool) -> () {
        faults::set_port_down(down)
    }

    fn cut(queue_pair: Handle) -> () {
        faults::cut(fault_target(queue_pair)?)
    }

    fn failNext(queue_pair: Handle, status: i32) -> () {
        faults::fail_next(fault_target(queue_pair)?, status as u32)
    }

    fn dropDatagrams(queue_pair: Handle, count: u64, chance: u64, seed: u64) -> () {
        faults::drop_datagrams(fault_target(queue_pair)?, faults::Loss { count, chance, seed })
    }
}
