//! Threads that work inside the recorded program without its noticing.
//!
//! Nobody waits for one to start or to be free: the caller may hold the dynamic loader's lock,
//! which a new thread needs, and so a general thread pool would not do.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::lock;

const MOST_THREADS: usize = 8;

type Work<'a> = Box<dyn Fn(usize) -> bool + Send + Sync + 'a>;
type Chore = Box<dyn FnOnce() + Send>;

/// Numbered items that a caller is waiting for.
pub struct Rush {
    work: Work<'static>,
    count: usize,
    next: AtomicUsize,
    done: AtomicUsize,
    failed: AtomicBool,
}

impl Rush {
    fn join_in(&self) {
        while let item = self.next.fetch_add(1, SeqCst)
            && item < self.count
        {
            let run = AssertUnwindSafe(|| self.failed.load(SeqCst) || (self.work)(item));
            if !catch_unwind(run).unwrap_or(false) {
                self.failed.store(true, SeqCst);
            }
            self.done.fetch_add(1, SeqCst);
        }
    }
}

#[derive(Default)]
struct Board {
    rush: Option<Arc<Rush>>,
    chores: VecDeque<Chore>,
    at_chores: usize,
    dismissed: bool,
}

#[derive(Default)]
pub struct Crew {
    board: Arc<(Mutex<Board>, Condvar)>,
    threads: OnceLock<Mutex<Vec<JoinHandle<()>>>>,
}

/// A thread inherits the mask, so there is no moment at which it could take a signal.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are written before they are read, and the old mask is put back.
    unsafe {
        let (mut all, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        result
    }
}

/// With an empty table of its own, a thread neither takes the program's next descriptor nor has
/// one closed under it. Kernels before 5.9 refuse.
fn leave_descriptors() {
    // SAFETY: it closes only this thread's copies, which it has never used.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
}

/// At most `most_at_chores` threads can be held up by the disk, so the others are free for a rush.
fn serve((board, news): &(Mutex<Board>, Condvar), most_at_chores: usize) {
    leave_descriptors();
    let mut seen = lock(board);
    loop {
        if let Some(rush) = seen.rush.clone().filter(|rush| rush.next.load(SeqCst) < rush.count) {
            drop(seen);
            news.notify_all();
            rush.join_in();
            seen = lock(board);
        } else if seen.at_chores < most_at_chores
            && let Some(chore) = seen.chores.pop_front()
        {
            seen.at_chores += 1;
            if !seen.chores.is_empty() && seen.at_chores < most_at_chores {
                news.notify_one();
            }
            drop(seen);
            chore();
            seen = lock(board);
            seen.at_chores -= 1;
        } else if seen.dismissed {
            return;
        } else {
            seen = news.wait(seen).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Crew {
    /// Where no thread can be had, callers do all the work themselves.
    fn start(&self) {
        self.threads.get_or_init(|| {
            let count = std::thread::available_parallelism().map_or(1, usize::from);
            let count = count.min(MOST_THREADS);
            let spawn = |_| {
                let (board, builder) = (self.board.clone(), std::thread::Builder::new());
                builder
                    .name("hrr-store".into())
                    .spawn(move || serve(&board, count.div_ceil(2)))
                    .ok()
            };
            Mutex::new(with_signals_blocked(|| (0..count).map_while(spawn).collect()))
        });
    }

    /// Has any threads that are free begin on items `0..count`.
    pub fn begin(&self, count: usize, work: Work<'static>) -> Arc<Rush> {
        self.start();
        let (next, done, failed) = Default::default();
        let rush = Arc::new(Rush { work, count, next, done, failed });
        lock(&self.board.0).rush = Some(rush.clone());
        self.board.1.notify_one(); // which wakes the others, in its own time
        rush
    }

    /// Joins in, and returns when all are done. False if one failed.
    pub fn finish(&self, rush: &Arc<Rush>) -> bool {
        rush.join_in();
        for turn in (0..).take_while(|_: &u64| rush.done.load(SeqCst) < rush.count) {
            match turn < 1000 {
                true => std::thread::yield_now(),
                false => std::thread::sleep(Duration::from_micros(100)),
            }
        }
        lock(&self.board.0).rush.take_if(|posted| Arc::ptr_eq(posted, rush));
        !rush.failed.load(SeqCst)
    }

    /// Both at once, for work that borrows.
    pub fn rush(&self, count: usize, work: &(dyn Fn(usize) -> bool + Sync)) -> bool {
        // SAFETY: `work` is called only for an item that is not done, and this returns when all are.
        let work = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(Box::new(work)) };
        self.finish(&self.begin(count, work))
    }

    /// Leaves work for later. It may never be done, as the process may end first.
    pub fn post(&self, chore: impl FnOnce() + Send + 'static) {
        self.start();
        lock(&self.board.0).chores.push_back(Box::new(chore));
        self.board.1.notify_one();
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        lock(&self.board.0).dismissed = true;
        self.board.1.notify_all();
        for threads in self.threads.take().iter() {
            lock(threads).drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
