//! The WASI functions for arguments, variables, clocks, waiting and randomness.

use std::time::Duration;

use rustix::rand::{GetRandomFlags, getrandom};
use wasip1::{
    CLOCKID_MONOTONIC, CLOCKID_REALTIME, ERRNO_FAULT, ERRNO_INVAL, ERRNO_IO, EVENTTYPE_CLOCK,
    Errno, SUBCLOCKFLAGS_SUBSCRIPTION_CLOCK_ABSTIME as ABSOLUTE,
};

use super::memory::Memory;
use super::{Fault, Process, Wasi, WasiResult};
use crate::tree;
use crate::tree::{CLOCK_STEP, Device, Kind};

/// What one subscription of `poll_oneoff` waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// It waits until this time on the monotonic clock.
    Time(u64),
    Stdin,
    /// It is ready at once, with this result.
    Now(Errno),
}

impl Wasi<'_> {
    pub fn args_get(&mut self, pointers: u32, text: u32) -> WasiResult {
        put_strings(&mut self.memory, &self.process.arguments, pointers, text)
    }

    pub fn args_sizes_get(&mut self, count: u32, size: u32) -> WasiResult {
        put_sizes(&mut self.memory, &self.process.arguments, count, size)
    }

    pub fn environ_get(&mut self, pointers: u32, text: u32) -> WasiResult {
        put_strings(&mut self.memory, &self.process.environment, pointers, text)
    }

    pub fn environ_sizes_get(&mut self, count: u32, size: u32) -> WasiResult {
        put_sizes(&mut self.memory, &self.process.environment, count, size)
    }

    pub fn clock_res_get(&mut self, clock: u32, result: u32) -> WasiResult {
        self.process.time(clock)?;
        Ok(self.memory.put_words(result, &[CLOCK_STEP])?)
    }

    pub fn clock_time_get(&mut self, clock: u32, _precision: u64, result: u32) -> WasiResult {
        Ok(self.memory.put_words(result, &[self.process.time(clock)?])?)
    }

    pub fn random_get(&mut self, buffer: u32, length: u32) -> WasiResult {
        self.process.fill_randomly(self.memory.bytes_mut(buffer, length)?)
    }

    pub fn poll_oneoff(
        &mut self,
        subscriptions: u32,
        events: u32,
        count: u32,
        result: u32,
    ) -> WasiResult {
        let process = &*self.process;
        let subscriptions = self.memory.words(subscriptions, count)?;
        let awaited: Vec<_> =
            subscriptions.iter().map(|subscription| process.awaited(subscription)).collect();
        let first = awaited.iter().map(|event| match event {
            Awaited::Time(time) => *time,
            Awaited::Stdin => u64::MAX,
            Awaited::Now(_) => 0,
        });
        let first = first.min().ok_or(ERRNO_INVAL)?;
        let mut has_stdin = false;
        let now = loop {
            let left = Duration::from_nanos(first.saturating_sub(process.uptime()));
            has_stdin |= process.streams.wait(left, awaited.contains(&Awaited::Stdin))?;
            if has_stdin || process.uptime() >= first {
                break process.uptime();
            }
        };

        let mut happened = Vec::new();
        for (&[userdata, kind, ..], awaited) in subscriptions.iter().zip(awaited) {
            let error = match awaited {
                Awaited::Now(error) => error.raw(),
                Awaited::Time(time) if time <= now => 0,
                Awaited::Stdin if has_stdin => 0,
                _ => continue,
            };
            happened.push([userdata, u64::from(error) | (kind & 0xff) << 16, 1, 0]);
        }
        self.memory.put_words(events, happened.as_flattened())?;
        Ok(self.memory.put(result, &(happened.len() as u32).to_le_bytes())?)
    }
}

impl Process {
    pub(super) fn fill_randomly(&self, mut buffer: &mut [u8]) -> WasiResult {
        while !buffer.is_empty() {
            // A gigabyte takes seconds, and the call may end meanwhile.
            self.streams.check()?;
            let part = buffer.len().min(1 << 20);
            match getrandom(&mut buffer[..part], GetRandomFlags::empty()) {
                Ok(filled) => buffer = &mut buffer[filled..],
                Err(rustix::io::Errno::INTR) => {}
                Err(_) => return Err(ERRNO_IO.into()),
            }
        }
        Ok(())
    }

    fn uptime(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64 / CLOCK_STEP * CLOCK_STEP
    }

    fn time(&self, clock: u32) -> Result<u64, Errno> {
        match clock {
            _ if clock == CLOCKID_REALTIME.raw() => Ok(tree::now()),
            _ if clock == CLOCKID_MONOTONIC.raw() => Ok(self.uptime()),
            _ => Err(ERRNO_INVAL),
        }
    }

    fn awaited(&self, &[_, kind, subject, time, _, flags]: &[u64; 6]) -> Awaited {
        let awaited = || {
            if kind as u8 == EVENTTYPE_CLOCK.raw() {
                let now = self.time(subject as u32)?;
                let left =
                    if flags as u16 & ABSOLUTE == 0 { time } else { time.saturating_sub(now) };
                // The clock is up to a step behind, and a sleep must not be short.
                let slack = if left == 0 { 0 } else { CLOCK_STEP };
                return Ok(Awaited::Time(self.uptime().saturating_add(left).saturating_add(slack)));
            }
            Ok(match self.tree.node(self.descriptor(subject as u32)?.node)?.kind {
                Kind::Device(Device::Stdin) if !self.streams.has_stdin() => Awaited::Stdin,
                _ => Awaited::Now(wasip1::ERRNO_SUCCESS),
            })
        };
        awaited().unwrap_or_else(Awaited::Now)
    }
}

fn put_sizes(memory: &mut Memory<'_>, strings: &[Vec<u8>], count: u32, size: u32) -> WasiResult {
    memory.put(count, &(strings.len() as u32).to_le_bytes())?;
    let total: usize = strings.iter().map(|string| string.len() + 1).sum();
    Ok(memory.put(size, &(total as u32).to_le_bytes())?)
}

fn put_strings(
    memory: &mut Memory<'_>,
    strings: &[Vec<u8>],
    pointers: u32,
    text: u32,
) -> WasiResult {
    let mut starts = Vec::new();
    let mut joined = Vec::new();
    for string in strings {
        starts.extend(
            text.checked_add(joined.len() as u32).ok_or(Fault::Error(ERRNO_FAULT))?.to_le_bytes(),
        );
        joined.extend(string.iter().chain(&[0]));
    }
    memory.put(pointers, &starts)?;
    Ok(memory.put(text, &joined)?)
}
