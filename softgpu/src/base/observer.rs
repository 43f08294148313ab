//! Tells a replay which bytes each dispatch touched.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::OnceLock;

/// It is called on the dispatch's thread, with a kind and two numbers: the address and length of
/// the kernel's name (0) and of its arguments (1); the start and end of what it read before
/// writing (2), wrote (3) and updated atomically (4); the address of a fault (5); its end (6); and
/// before that, the name of an instruction that it ran and that hardware may do otherwise (7).
pub type Listener = extern "C" fn(u32, u64, u64);

pub static LISTENER: OnceLock<Listener> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

/// A bit for each byte, by touch.
type Bits = [u64; 3];
const LINE: u64 = 64;

thread_local! {
    static TOUCHED: RefCell<BTreeMap<u64, Bits>> = const { RefCell::new(BTreeMap::new()) };
/// How often each inexact instruction ran.
static INEXACT: RefCell<BTreeMap<&'static str, i64>> = const { RefCell::new(BTreeMap::new()) };
}

#[inline]
pub fn record(kind: AccessKind, address: u64, len: u64) {
    if LISTENER.get().is_some() {
        mark(kind, address, address + len);
    }
}

/// A division corrects its estimate of the reciprocal, so that one does not count.
pub fn record_inexact(name: &'static str) {
    if LISTENER.get().is_some() {
        let (name, count) = match name {
            "v_div_fixup_f64" => ("v_rcp_f64", -1),
            _ if name.starts_with("v_div_fixup") => ("v_rcp_f32", -1),
            _ => (name, 1),
        };
        INEXACT.with_borrow_mut(|all| *all.entry(name).or_default() += count);
    }
}

#[cold]
fn mark(kind: AccessKind, mut start: u64, end: u64) {
    TOUCHED.with_borrow_mut(|touched| {
        while start < end {
            let (bits, len) =
                (touched.entry(start / LINE).or_default(), (LINE - start % LINE).min(end - start));
            bits[kind as usize] |=
                u64::MAX >> (LINE - len) << (start % LINE) & !bits[AccessKind::Write as usize];
            start += len;
        }
    });
}

/// When a dispatch has ended.
pub fn report_dispatch(listener: Listener, kernel: &str, arguments: &[u8], fault: Option<u64>) {
    let touched = TOUCHED.take();
    listener(0, kernel.as_ptr() as u64, kernel.len() as u64);
    listener(1, arguments.as_ptr() as u64, arguments.len() as u64);
    for kind in 0..3 {
        let mut run = 0..0;
        for (line, mut bits) in
            touched.iter().map(|(line, bits)| (line * LINE, bits[kind as usize]))
        {
            while bits != 0 {
                let first = bits.trailing_zeros();
                let len = (bits >> first).trailing_ones();
                bits &= u64::MAX.checked_shl(first + len).unwrap_or(0);
                let start = line + u64::from(first);
                if start != run.end {
                    listener(2 + kind, run.start, run.end);
                    run.start = start;
                }
                run.end = start + u64::from(len);
            }
        }
        listener(2 + kind, run.start, run.end);
    }
    fault.inspect(|address| listener(5, *address, 0));
    for (name, _) in INEXACT.take().into_iter().filter(|(_, count)| *count > 0) {
        listener(7, name.as_ptr() as u64, name.len() as u64);
    }
    listener(6, 0, 0);
}
