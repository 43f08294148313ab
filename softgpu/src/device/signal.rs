//! Signals, and work that waits for them.

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::base::sys;

/// `amd_signal_t`. Kernels and the runtime reach into it, so it lives in device-visible memory.
#[repr(C, align(64))]
pub struct Signal {
    kind: AtomicI64,
    pub value: AtomicI64,
    _mailbox: [u64; 2],
    pub started: AtomicU64,
    pub ended: AtomicU64,
}

// The kinds of signal.
const USER: i64 = 1;
const DOORBELL: i64 = -1;

/// Signals are recycled and never freed, which is what lets a handle be a `&'static Signal`.
static SPARE: Mutex<Vec<&'static Signal>> = Mutex::new(Vec::new());

static LOCK: Mutex<()> = Mutex::new(());
static CHANGED: Condvar = Condvar::new();

/// Kernels and the host also change signals with plain stores, which wake nobody.
const POLL: Duration = Duration::from_millis(2);

impl Signal {
    pub fn create(value: i64) -> Option<&'static Self> {
        let mut spare = SPARE.lock();
        if spare.is_empty() {
            spare.extend(Self::batch()?);
        }
        let signal = spare.pop()?;
        signal.kind.store(USER, SeqCst);
        signal.value.store(value, SeqCst);
        Some(signal)
    }

    #[allow(unsafe_code)]
    fn batch() -> Option<&'static [Self]> {
        const COUNT: usize = 1024;
        let len = (COUNT * size_of::<Self>()) as u64;
        let start = crate::memory::allocate(len, crate::memory::Owner::Internal)?;
        // SAFETY: the pages are aligned and never freed, and any bytes make a valid `Signal`.
        Some(unsafe { std::slice::from_raw_parts(start as *const Self, COUNT) })
    }

    pub fn destroy(&'static self) {
        SPARE.lock().push(self);
    }

    pub fn load(&self) -> i64 {
        self.value.load(SeqCst)
    }

    /// A doorbell holds the highest index that it was rung with, since threads may ring in any order.
    pub fn create_doorbell() -> Option<&'static Self> {
        Self::create(-1).inspect(|it| it.kind.store(DOORBELL, SeqCst))
    }

    pub fn store(&self, value: i64) {
        match self.kind.load(SeqCst) {
            DOORBELL => _ = self.value.fetch_max(value, SeqCst),
            _ => self.value.store(value, SeqCst),
        }
        wake();
    }

    pub fn add(&self, amount: i64) {
        self.value.fetch_add(amount, SeqCst);
        wake();
    }

    /// Ends the packet or copy that began at `started`.
    pub fn complete(&self, started: u64) {
        self.started.store(started, SeqCst);
        self.ended.store(sys::now(), SeqCst);
        self.add(-1);
    }
}

/// Evaluates an `hsa_signal_condition_t`.
pub fn condition_holds(condition: u32, value: i64, against: i64) -> bool {
    match condition {
        0 => value == against,
        1 => value != against,
        2 => value < against,
        _ => value >= against,
    }
}

pub fn wake() {
    let _no_waiter_is_between_test_and_sleep = LOCK.lock();
    CHANGED.notify_all();
}

/// Sleeps until `ready` gives a value. `ready` must not change a signal.
pub fn wait_for<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    let mut guard = LOCK.lock();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        CHANGED.wait_for(&mut guard, POLL);
    }
}

pub fn wait_until(mut ready: impl FnMut() -> bool) {
    wait_for(|| ready().then_some(()));
}

type Job = (Box<dyn Fn() -> bool + Send>, Box<dyn FnOnce() + Send>);

/// A thread that runs each job once its condition holds. A waiting job holds up no other.
pub struct JobThread {
    name: &'static str,
    jobs: Mutex<Vec<Job>>,
    started: Once,
    is_working: AtomicBool,
}

impl JobThread {
    pub const fn new(name: &'static str) -> Self {
        let is_working = AtomicBool::new(false);
        Self { name, jobs: Mutex::new(Vec::new()), started: Once::new(), is_working }
    }

    pub fn submit(
        &'static self,
        ready: impl Fn() -> bool + Send + 'static,
        work: impl FnOnce() + Send + 'static,
    ) {
        self.started.call_once(|| {
            sys::spawn(self.name, || self.run()).expect("the software GPU needs a thread");
        });
        self.jobs.lock().push((Box::new(ready), Box::new(work)));
        wake();
    }

    /// Whether a job is running, or is ready to run.
    pub fn has_work(&self) -> bool {
        let jobs = self.jobs.lock();
        self.is_working.load(SeqCst) || jobs.iter().any(|(ready, _)| ready())
    }

    fn run(&self) {
        loop {
            let (_, work) = wait_for(|| {
                let mut jobs = self.jobs.lock();
                let first = jobs.iter().position(|(ready, _)| ready())?;
                self.is_working.store(true, SeqCst);
                Some(jobs.remove(first))
            });
            work();
            self.is_working.store(false, SeqCst);
        }
    }
}
