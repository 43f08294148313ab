//! What kernels touch on the software GPU: hears it in a pass, and reads it from the journal.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hrr_api::{Dispatch, Observed, Ranges};

use crate::protocol::journal::{Event, Journal, Pass, Word};
use crate::sys::HostSlice;

const PAGE: u64 = 4096;

static JOURNAL: OnceLock<Arc<Journal>> = OnceLock::new();

thread_local!(static HEARD: RefCell<Dispatch> = RefCell::default());

/// The listener for `hrr_softgpu_observe`.
pub fn listener(journal: &Arc<Journal>) -> u64 {
    JOURNAL.get_or_init(|| journal.clone());
    hear as *const () as u64
}

extern "C" fn hear(kind: u32, first: u64, second: u64) {
    let bytes = || {
        let mut bytes = vec![0; second as usize];
        // SAFETY: the software GPU passes bytes that live until the listener returns.
        unsafe { HostSlice::from_raw(first, second) }.read(0, &mut bytes);
        bytes
    };
    HEARD.with_borrow_mut(|heard| match kind {
        0 => heard.kernel = String::from_utf8_lossy(&bytes()).into(),
        1 => heard.arguments = bytes(),
        2 => heard.reads.push(first..second),
        3 => heard.writes.push(first..second),
        4 => heard.atomics.push(first..second),
        5 => heard.fault = Some(first),
        7 => heard.inexact.push(String::from_utf8_lossy(&bytes()).into()),
        _ => {
            let (dispatch, journal) = (std::mem::take(heard), JOURNAL.wait());
            // With more work under way, it is not known whose this is. The runtime's own kernels copy and fill.
            if journal.get(Word::Suspects) == 1 && !dispatch.kernel.starts_with("__amd_rocclr") {
                journal.write(&Event::Dispatched(journal.get(Word::OldestSuspect), dispatch));
            }
        }
    });
}

/// The recorded addresses of what lies in allocations, or in the rest of their last pages.
fn recorded(places: &Ranges<u64>, ranges: &mut Vec<Range<u64>>) {
    let parts = ranges.iter().filter(|range| !range.is_empty()).flat_map(|range| {
        places.overlapping(range.start / PAGE * PAGE, range.end).scan(range.end, |next, place| {
            let end = std::mem::replace(next, place.start).min(place.end.next_multiple_of(PAGE));
            let (part, moved) = (range.start.max(place.start)..end, |at: u64| {
                place.value.wrapping_add(at - place.start)
            });
            Some((!part.is_empty()).then(|| moved(part.start)..moved(part.end)))
        })
    });
    *ranges = parts.flatten().collect();
}

impl Pass {
    pub fn observed(&self) -> Observed {
        let (mut observed, mut places) = (Observed::new(), Ranges::new());
        for event in &self.events {
            match event {
                &Event::Allocated { start, len, recorded, .. } => {
                    _ = places.insert(start, len, recorded)
                }
                Event::Dispatched(call, seen) => {
                    let mut seen = seen.clone();
                    [&mut seen.reads, &mut seen.writes, &mut seen.atomics]
                        .into_iter()
                        .for_each(|it| recorded(&places, it));
                    let moved =
                        |at| places.at_or_ending_at(at).map_or(at, |it| it.value + (at - it.start));
                    seen.fault = seen.fault.map(moved);
                    let words = seen.arguments.as_chunks_mut().0.iter_mut();
                    words.for_each(|word| *word = moved(u64::from_le_bytes(*word)).to_le_bytes());
                    observed.entry(*call).or_default().push(seen);
                }
                _ => {}
            }
        }
        observed
    }
}
