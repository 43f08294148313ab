//! `mpirun hrr capture ./app`: each rank has an hrr of its own, and all write one set.
//!
//! Each hrr records under its rank's name, and assumes that all other ranks leave a trace too.
//! While it runs, it holds a shared lock on a list beside the set, where it notes whether its rank
//! did. The last to leave corrects the traces' rosters from that list. Where ranks have folders of
//! their own, a list with an idle rank stays, and is read when the folders are opened as one set.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hrr_format::run::Rank;
use hrr_format::{SetMembership, Trace, set};

use crate::error::Result;
use crate::files::{Output, idle_ranks, is_member, rename, run_of};
use crate::frontend::{Event, Frontend};

/// The variables that launchers set to the same values for all ranks of a job.
const IDENTITY: &[&str] = &[
    "MASTER_ADDR",
    "MASTER_PORT",
    "OMPI_MCA_ess_base_jobid",
    "OMPI_MCA_orte_precondition_transports",
    "PMIX_NAMESPACE",
    "PMI_JOBID",
    "PMI_KVSNAME",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
];

/// How many traces at each end of a set are opened, to see whether it is an older run's.
const LOOKED_AT: usize = 8;

/// This process's part in a job of several ranks. It leaves the job when it is dropped.
pub struct Job<'a> {
    frontend: &'a dyn Frontend,
    pub rank: Rank,
    /// The id of the run, which all ranks compute alike.
    pub run: String,
    pub has_trace: bool,
    set: PathBuf,
    force: bool,
    list: Option<File>,
}

fn rank_of(label: &str) -> Option<u32> {
    label.split('.').next()?.strip_prefix("rank")?.parse().ok()
}

impl<'a> Job<'a> {
    /// `None` unless a launcher started this process.
    pub fn find(frontend: &'a dyn Frontend, output: Output) -> Result<Option<Self>> {
        let Output { path: set, force, .. } = output;
        let Some(rank) = Rank::of_this_process() else { return Ok(None) };
        let values: Vec<_> = IDENTITY.iter().map(std::env::var_os).collect();
        let run =
            blake3::hash(format!("{values:?} {}", rank.size).as_bytes()).to_hex()[..16].into();
        let job =
            Self { frontend, rank, run, has_trace: false, set: set.into(), force, list: None };
        output.is_taken()?;
        let is_older =
            |path: &Path| Trace::open(path).is_ok_and(|it| run_of(&it) != Some(&job.run));
        // If each rank opened all traces, a large job would keep its file server busy for minutes.
        let members = set::members(set);
        let mut some = members.iter().take(LOOKED_AT).chain(members.iter().rev().take(LOOKED_AT));
        if let Some((_, older)) = some.find(|(_, path)| is_older(path)) {
            Output::new(older, force).is_taken()?;
        }
        Ok(Some(job))
    }

    /// A trace's label in the whole set, given its label among this rank's own traces.
    pub fn label(&self, own: Option<&str>) -> String {
        format!("rank{}{}", self.rank.number, own.map_or(String::new(), |own| format!(".{own}")))
    }

    pub fn other_ranks(&self) -> impl Iterator<Item = String> {
        (0..self.rank.size)
            .filter(|rank| *rank != self.rank.number)
            .map(|rank| format!("rank{rank}"))
    }

    fn list_path(&self) -> PathBuf {
        let mut name = OsString::from(".");
        name.push(self.set.file_name().unwrap_or_default());
        name.push(format!(".{}", self.run));
        self.set.with_file_name(name)
    }

    /// Enters this rank in the list. If the list cannot be opened, the traces are still good, but
    /// their rosters are not corrected.
    pub fn join(&mut self) {
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        self.list = options.open(self.list_path()).ok();
        let _ = self.list.as_ref().map(File::lock_shared);
        self.note("busy");
    }

    fn note(&self, state: &str) {
        let line = format!("{} {state}\n", self.rank.number);
        let _ = self.list.as_ref().map(|mut list| list.write_all(line.as_bytes()));
    }

    /// Removes older traces if `--force` allows it. If no other rank holds the list, also corrects
    /// the rosters, and gives a lone trace the name of the set.
    fn tidy(&self, mut list: &File, is_alone: bool) -> io::Result<()> {
        let mut text = String::new();
        list.rewind().and_then(|()| list.read_to_string(&mut text))?;
        let idle = idle_ranks(&text);
        let is_idle = |rank| idle.contains(&rank);
        let any_idle = (0..self.rank.size).any(is_idle);

        let (mut ours, mut older) = (Vec::new(), Vec::new());
        for (label, path) in set::members(&self.set) {
            let trace = Trace::open(&path).ok().filter(|it| run_of(it) == Some(&self.run));
            match (trace, rank_of(&label)) {
                (Some(trace), Some(rank)) if !is_idle(rank) => {
                    ours.push((label, path, trace.header))
                }
                // A rank that is still to come replaces its own.
                (_, Some(rank)) if rank < self.rank.size && !is_idle(rank) => {}
                _ => older.extend(is_member(&path).then_some(path)),
            }
        }
        let has_trace = |rank| ours.iter().any(|(label, ..)| rank_of(label) == Some(rank));
        let to_come = (0..self.rank.size).filter(|rank| !is_idle(*rank) && !has_trace(*rank));
        let to_come: Vec<_> = to_come.map(|rank| format!("rank{rank}")).collect();
        if to_come.is_empty() || !any_idle {
            std::fs::remove_file(self.list_path())?;
        }
        if self.force && !ours.is_empty() {
            older.extend(self.set.exists().then(|| self.set.clone()));
            older.iter().try_for_each(std::fs::remove_file)?;
        }
        let mut members: Vec<_> = ours.iter().map(|(label, ..)| label.clone()).collect();
        members.extend(to_come);
        set::sort(&mut members);
        for (label, path, header) in ours.into_iter().filter(|_| is_alone) {
            // A trace without a roster is still being written, or the launcher gave no size.
            let has_ended = header.end.is_some() || header.gone.is_some();
            if has_ended && header.roster.is_none_or(|roster| roster.members != members) {
                hrr_format::add_membership(
                    &path,
                    SetMembership { label, members: members.clone() },
                )
                .ok();
            }
            if members.len() == 1 && self.rank.size > 0 {
                rename(&path, &self.set, false)?;
                self.frontend.notify(Event::LoneRankRenamed { from: &path, to: &self.set });
            }
        }
        Ok(())
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if !self.has_trace {
            self.note("idle");
        }
        let Some(list) = &self.list else { return };
        let _ = list.unlock();
        let result = match list.try_lock() {
            Ok(()) => self.tidy(list, true),
            Err(std::fs::TryLockError::WouldBlock) => Ok(()),
            // Some cluster file systems have no locks, so other ranks may be here too.
            Err(_) => self.tidy(list, false),
        };
        if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            self.frontend.notify(Event::SetNotTidied { set: &self.set, error: &error });
        }
    }
}
