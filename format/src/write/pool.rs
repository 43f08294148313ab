//! Background threads that run inside the recorded program without its noticing.
//!
//! They do two kinds of work: a parallel job, which a caller waits for and helps with, and
//! background tasks, which nobody waits for.
//!
//! No caller ever waits for a thread to start or to become free. The caller may hold the dynamic
//! loader's lock, which a new thread needs, so a general thread pool could deadlock.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::sys::{lock, unshare_descriptors, with_signals_blocked};

const MAX_THREADS: usize = 8;

/// Processes the item with this number, and returns whether it succeeded.
type Work<'a> = Box<dyn Fn(usize) -> bool + Send + Sync + 'a>;
type Task = Box<dyn FnOnce() + Send>;

/// Numbered items of work that a caller is waiting for.
pub struct ParallelJob {
    work: Work<'static>,
    count: usize,
    next: AtomicUsize,
    done: AtomicUsize,
    failed: AtomicBool,
}

impl ParallelJob {
    /// Claims and runs items until none is left. After a failure, the rest are skipped.
    fn run_items(&self) {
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

/// The work that is on offer to the threads.
#[derive(Default)]
struct Queue {
    job: Option<Arc<ParallelJob>>,
    tasks: VecDeque<Task>,
    running_tasks: usize,
    shutting_down: bool,
}

/// The threads start on first use.
#[derive(Default)]
pub struct WorkerPool {
    queue: Arc<(Mutex<Queue>, Condvar)>,
    threads: OnceLock<Mutex<Vec<JoinHandle<()>>>>,
}

/// At most `max_running_tasks` threads run background tasks, where the disk can block them, so that
/// the other threads stay free for a parallel job.
fn run_worker((queue, wakeup): &(Mutex<Queue>, Condvar), max_running_tasks: usize) {
    unshare_descriptors();
    let mut state = lock(queue);
    loop {
        if let Some(job) = state.job.clone().filter(|job| job.next.load(SeqCst) < job.count) {
            drop(state);
            wakeup.notify_all();
            job.run_items();
            state = lock(queue);
        } else if state.running_tasks < max_running_tasks
            && let Some(task) = state.tasks.pop_front()
        {
            state.running_tasks += 1;
            if !state.tasks.is_empty() && state.running_tasks < max_running_tasks {
                wakeup.notify_one();
            }
            drop(state);
            task();
            state = lock(queue);
            state.running_tasks -= 1;
        } else if state.shutting_down {
            return;
        } else {
            state = wakeup.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl WorkerPool {
    /// Starts the threads, once. If none can be started, callers run their parallel jobs alone.
    fn start(&self) {
        self.threads.get_or_init(|| {
            let count = std::thread::available_parallelism().map_or(1, usize::from);
            let count = count.min(MAX_THREADS);
            let spawn = |_| {
                let (queue, builder) = (self.queue.clone(), std::thread::Builder::new());
                builder
                    .name("hrr-store".into())
                    .spawn(move || run_worker(&queue, count.div_ceil(2)))
                    .ok()
            };
            Mutex::new(with_signals_blocked(|| (0..count).map_while(spawn).collect()))
        });
    }

    /// Lets any free threads begin on items `0..count`.
    pub fn begin(&self, count: usize, work: Work<'static>) -> Arc<ParallelJob> {
        self.start();
        let (next, done, failed) = Default::default();
        let job = Arc::new(ParallelJob { work, count, next, done, failed });
        lock(&self.queue.0).job = Some(job.clone());
        self.queue.1.notify_one(); // that thread wakes the others, which saves the caller time
        job
    }

    /// Helps with a job, and returns when all its items are done. Returns false if one failed.
    pub fn finish(&self, job: &Arc<ParallelJob>) -> bool {
        job.run_items();
        for turn in (0..).take_while(|_: &u64| job.done.load(SeqCst) < job.count) {
            match turn < 1000 {
                true => std::thread::yield_now(),
                false => std::thread::sleep(Duration::from_micros(100)),
            }
        }
        lock(&self.queue.0).job.take_if(|posted| Arc::ptr_eq(posted, job));
        !job.failed.load(SeqCst)
    }

    /// [`Self::begin`] and [`Self::finish`] in one, for work that borrows from the caller.
    pub fn run(&self, count: usize, work: &(dyn Fn(usize) -> bool + Sync)) -> bool {
        // SAFETY: `work` is called only for an item that is not done, and this function returns
        // only when all are done.
        let work = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(Box::new(work)) };
        self.finish(&self.begin(count, work))
    }

    /// Queues a background task. The task may never run, because the process may end first.
    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        self.start();
        lock(&self.queue.0).tasks.push_back(Box::new(task));
        self.queue.1.notify_one();
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        lock(&self.queue.0).shutting_down = true;
        self.queue.1.notify_all();
        for threads in self.threads.take().iter() {
            lock(threads).drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
