//! The log in which the run's processes note their starts and exits, and what could not be
//! recorded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::Path;

use hrr_format::run::{Event, PROCESS_LOG};
use hrr_format::{Exit, Process};

/// How the process that wrote one trace began and ended.
#[derive(Clone, Copy, Default)]
pub struct Lifetime {
    /// When the process was created.
    pub born: u64,
    /// `None` if nobody saw how it ended, or it became another program.
    pub exit: Option<Exit>,
    /// Whether it became another program.
    pub exec: bool,
}

#[derive(Default)]
pub struct ProcessLog {
    /// By the process's id and the start time of its trace.
    lifetimes: HashMap<(u32, u64), Lifetime>,
    /// The ranks that started, by the size of their job.
    ranks: BTreeMap<u32, BTreeSet<u32>>,
    /// What could not be recorded, in the words that the traces store.
    pub missed: Vec<String>,
    /// On the software GPU, the targets of each code object that was loaded.
    pub targets: Vec<Vec<String>>,
    /// If OpenMP found no GPU and ran on the CPU, the AMD targets that the program has code for.
    pub fell_back_to_cpu: Option<Vec<String>>,
    /// The seconds after which hrr killed the run.
    pub timeout: Option<u64>,
}

impl ProcessLog {
    pub fn create(folder: &Path) -> io::Result<()> {
        std::fs::write(folder.join(PROCESS_LOG), "")
    }

    /// `last` has the exits that this process saw, which come after all that is in the file.
    pub fn read(folder: &Path, last: impl IntoIterator<Item = Event>) -> Self {
        let text = std::fs::read(folder.join(PROCESS_LOG)).unwrap_or_default();
        let (mut log, mut running) = (Self::default(), HashMap::new());
        for event in String::from_utf8_lossy(&text).lines().filter_map(Event::parse).chain(last) {
            match event {
                Event::Began { pid, born, start_ns } => {
                    log.lifetimes.insert((pid, start_ns), Lifetime { born, ..Lifetime::default() });
                    running.insert(pid, start_ns);
                }
                Event::Started { pid, .. } | Event::Reaped { pid, .. } => {
                    let lifetime =
                        running.remove(&pid).and_then(|at| log.lifetimes.get_mut(&(pid, at)));
                    match (lifetime, event) {
                        (Some(lifetime), Event::Reaped { exit, .. }) => lifetime.exit = Some(exit),
                        // A later process may have been given the same id.
                        (Some(lifetime), Event::Started { born, .. }) => {
                            lifetime.exec = born == lifetime.born
                        }
                        _ => {}
                    }
                }
                Event::Ranked(rank) => {
                    _ = log.ranks.entry(rank.size).or_default().insert(rank.number)
                }
                Event::Targets(names) => {
                    log.targets.push(names.split(' ').map(String::from).collect())
                }
                Event::FellBackToCpu(names) => {
                    log.fell_back_to_cpu =
                        Some(names.split_whitespace().map(String::from).collect())
                }
                Event::Missed(what) => log.missed.push(what),
            }
        }
        log
    }

    pub fn lifetime(&self, process: &Process) -> Lifetime {
        let start_ns = process.origin.as_ref().map_or(0, |origin| origin.start_ns);
        self.lifetimes.get(&(process.pid, start_ns)).copied().unwrap_or_default()
    }

    /// Notes the ranks that never started under capture as missed. A launcher does not pass hrr's
    /// environment on to other hosts.
    pub fn note_unseen_ranks(&mut self) {
        let partial = self.ranks.iter().filter(|(size, seen)| seen.len() < **size as usize);
        self.missed.extend(partial.map(|(size, seen)| {
            format!(
                "only {} of {size} ranks started under hrr; for ranks on other hosts, \
                 let the launcher run `hrr capture`",
                seen.len()
            )
        }));
    }
}
