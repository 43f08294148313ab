//! Tells a replay where the waves of a dispatch stand, once that has run for too long.

use std::collections::BTreeMap;
use std::time::Instant;

use super::loader::CodeObject;
use super::report::{WavePosition, instruction};
use crate::base::observer::HANG_LISTENER;
use crate::memory::MemoryPort;

/// How many places are described.
const MOST_PLACES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doing {
    Polling,
    Running,
    AtBarrier,
    AtGridBarrier,
}

/// A wave that has not ended.
pub struct Stuck {
    pub doing: Doing,
    pub position: WavePosition,
    pub address: Option<u64>,
    /// How many of its lanes do not take part in its poll.
    pub disabled: u32,
}

pub struct HangWatch<'a> {
    code_object: &'a CodeObject,
    due: Option<Instant>,
    has_reported: bool,
}

impl<'a> HangWatch<'a> {
    pub fn new(code_object: &'a CodeObject) -> Self {
        let due = HANG_LISTENER.get().and_then(|(_, after)| Instant::now().checked_add(*after));
        Self { code_object, due, has_reported: false }
    }

    /// True once, when the time is up.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.due.take_if(|due| *due <= Instant::now()).is_some()
    }

    pub fn report(&mut self, waves: impl Iterator<Item = Stuck>) {
        let mut places = BTreeMap::<_, (Stuck, u64)>::new();
        for wave in waves {
            // Waves that only compute are each somewhere else in their loop.
            let pc = if wave.doing == Doing::Running { 0 } else { wave.position.pc };
            places.entry((wave.doing, pc)).or_insert((wave, 0)).1 += 1;
        }
        for (first, count) in places.into_values().take(MOST_PLACES) {
            send(&self.describe(&first, count), first.address.unwrap_or(0));
        }
        self.has_reported = true;
    }

    fn describe(&self, Stuck { doing, position, address, disabled }: &Stuck, count: u64) -> String {
        let verb = match doing {
            Doing::Polling => "spins on",
            Doing::Running => "is running, now at",
            Doing::AtBarrier => "waits for its group at",
            Doing::AtGridBarrier => "waits for the grid at",
        };
        let mut text = format!("{position} {verb} {}", instruction(self.code_object, position.pc));
        let mut word = [0; 4];
        if address.is_some_and(|it| MemoryPort::default().read(it, &mut word).is_ok()) {
            text += &format!(", and finds {:#x}", u32::from_le_bytes(word));
        }
        if *disabled > 0 {
            text += &format!("; meanwhile {disabled} of its wave's lanes cannot run");
        }
        if count > 1 {
            text += &format!("; {count} waves do the same");
        }
        text
    }
}

fn send(text: &str, address: u64) {
    HANG_LISTENER
        .get()
        .inspect(|(listener, _)| listener(text.as_ptr() as u64, text.len() as u64, address));
}

impl Drop for HangWatch<'_> {
    fn drop(&mut self) {
        if self.has_reported {
            send("", 0);
        }
    }
}
