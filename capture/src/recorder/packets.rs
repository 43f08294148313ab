//! Writes the records for what a program does through HSA with no call: its packets, and what it
//! learns of symbols and signals.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use hrr_api::code_object::Source;
use hrr_api::{BARRIER_BIT, QueueRecord};
use hrr_format::Outcome;
use hrr_hsa::{Dispatch, Locks, Packet};
use parking_lot::Mutex;

use super::EntryPoint;
use super::session::Session;
use super::slow_path::OpenCall;
use crate::encode::ArgumentReader;
use crate::state::hsa::{Copy, HsaState};
use crate::sys::memory::CheckedMemory;

const UNKNOWN_KERNEL: &str = "its kernel is in no executable that the program froze";
const UNREADABLE: &str = "its kernel's arguments could not be read";
const CALLS_THE_HOST: &str =
    "its kernel can call the host, as `printf` does, and no replay answers";

/// This many bytes count as the arguments of a kernel that does not describe them.
const UNDESCRIBED: usize = 64;

#[derive(Clone, Copy)]
pub struct Records {
    pub session: &'static Session,
    pub hsa: &'static HsaState,
    /// Of the call that led to the records, or 0.
    pub return_address: usize,
}

impl Records {
    pub fn add(self, record: QueueRecord, gap: Option<&'static str>) -> io::Result<()> {
        static ENTRIES: Mutex<BTreeMap<&str, &EntryPoint>> = Mutex::new(BTreeMap::new());
        let (recording, name) = (&self.session.recording, record.name());
        let new = || &*Box::leak(Box::new(EntryPoint::new(name.into(), recording.runtime.api)));
        let entry = *ENTRIES.lock().entry(name).or_insert_with(new);
        let mut reader = ArgumentReader::new(recording);
        reader.gap = gap;
        let call = OpenCall::with_arguments(
            self.session,
            entry,
            (reader, record.args()),
            self.return_address,
        )?;
        call.close(Outcome::default(), record.outputs())
    }

    /// Records the variables of an executable that has just been frozen.
    pub fn add_variables(self, executable: u64) -> io::Result<()> {
        self.hsa.freeze(executable).into_iter().try_for_each(|(it, agent)| {
            let (at, size, name) = (it.address, it.size, &it.name);
            self.add(QueueRecord::FindsVariable { at, size, executable, name, agent }, None)
        })
    }

    /// Records a packet that the GPU is about to be told of.
    pub fn add_packet(self, queue: u64, packet: Packet) -> io::Result<()> {
        let (header, after, done) = match &packet {
            Packet::Dispatch(it) => (it.header, &[][..], it.done),
            Packet::Barrier { header, after, done } => (*header, &after[..], *done),
            Packet::Other { header, done } => (*header, &[][..], *done),
        };
        let after = Vec::from_iter(after.iter().copied().filter(|it| *it != 0));
        let follows = (u64::from(header) & BARRIER_BIT != 0).then_some(queue);
        let after = &self.hsa.work.open(&after, done, follows, Copy::default());
        scopeguard::defer!(self.hsa.work.close(queue, true));
        match packet {
            Packet::Dispatch(it) => self.add_dispatch(queue, it),
            Packet::Barrier { .. } => {
                self.add(QueueRecord::Barrier { queue, after, header, done }, None)
            }
            Packet::Other { .. } => self.add(QueueRecord::OtherPacket { queue, header }, None),
        }
    }

    fn add_dispatch(self, queue: u64, packet: Dispatch) -> io::Result<()> {
        let Dispatch { header, items, stack, shared, kernel, done, .. } = packet;
        let (mut bytes, mut passed, mut gap) = (Vec::new(), 0, Some(UNKNOWN_KERNEL));
        if let Some(it) = self.hsa.executables.kernel(kernel) {
            // The lock keeps another queue's record of the kernel from coming before this one.
            static FINDING: Mutex<()> = Mutex::new(());
            let finding = FINDING.lock();
            if !it.is_recorded.swap(true, Relaxed) {
                let (executable, name, agent) = (it.executable, &it.name, it.agent);
                self.add(QueueRecord::FindsKernel { kernel, executable, name, agent }, None)?;
            }
            drop(finding);
            let guessed =
                if it.is_described { 0 } else { self.room_at(packet.arguments).min(UNDESCRIBED) };
            (bytes, passed) = (vec![0; it.size.max(guessed)], it.passed.max(guessed));
            let is_read = self.read(packet.arguments, &mut bytes);
            self.hsa.locks.read().in_words(&mut bytes, Locks::to_host);
            let is_open = |at: &usize| bytes.get(*at..at + 8).is_some_and(|word| word != [0; 8]);
            gap = (!is_read).then_some(UNREADABLE).or(it
                .host_channels
                .iter()
                .any(is_open)
                .then_some(CALLS_THE_HOST));
        }
        let ((args, hidden), block) = (bytes.split_at(passed), packet.block.map(u32::from));
        let record = QueueRecord::Dispatch {
            queue,
            kernel,
            items,
            block,
            shared,
            stack,
            args,
            hidden,
            header,
            done,
        };
        self.add(record, gap)
    }

    /// The bytes from an address to the end of its allocation.
    fn room_at(self, address: u64) -> usize {
        self.session
            .recording
            .state
            .memory
            .lock()
            .at(address)
            .map_or(0, |it| (it.end - address) as usize)
    }

    /// With a large BAR a kernel's arguments may lie in device memory, which Linux will not read.
    fn read(self, address: u64, into: &mut [u8]) -> bool {
        let recording = self.session.recording;
        let is_on_device = recording.state.memory.kind_at(address).is_some();
        into.is_empty()
            || recording.state.memory.read_host(address, into, |into| {
                CheckedMemory(address).read(0, into)
                    || is_on_device && recording.runtime.download(into, address)
            })
    }
}
