//! Finds and opens the traces that a user names: files, sets of them, and folders.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use hrr_api::{Api, Effect, Function, OwnCall};
use hrr_format::{Error as FormatError, Trace, set};

use super::stream::Received;
use crate::error::{Error, Result};

/// The trace of one process.
pub struct Member {
    /// The name that messages give it.
    pub path: PathBuf,
    pub trace: Trace,
    /// Set if it came from standard input or a pipe.
    received: Option<Received>,
}

/// The traces that a task works on.
pub struct TraceSet {
    pub members: Vec<Member>,
    /// The labels of the traces that the members' runs also made, and that are not here.
    pub absent: Vec<String>,
    /// One file was named, and it stands for itself alone.
    pub is_single: bool,
}

/// Opens one file. An error names it.
pub fn open(path: &Path) -> Result<Trace> {
    Trace::open(path).map_err(|error| Error::Trace { path: path.into(), error })
}

/// The id of the run that a trace is from.
pub fn run_of(trace: &Trace) -> Option<&str> {
    trace.header.process.origin.as_ref().map(|origin| &*origin.run)
}

/// Whether a trace's process did more than register its code at start-up, or set up a library that runs
/// on HSA.
pub fn uses_gpu(trace: &Trace) -> bool {
    let is_use = |name: &String| match Function::named(name).filter(Function::orders_by_signals) {
        Some(it) => it.has(|it| {
            matches!(
                it,
                Effect::Launches | Effect::Copies(_) | Effect::Fills(_) | Effect::NotReplayable(_)
            )
        }),
        None => !hrr_api::is_registration(name),
    };
    let mut calls = trace.calls().map_while(Result::ok);
    trace.header.stopped.is_some()
        || calls.any(|call| trace.functions().get(call.function).is_some_and(is_use))
}

/// Whether a trace's process did more than start the runtime, ask it questions and choose a device, as
/// a launcher does.
pub fn does_gpu_work(trace: &Trace) -> bool {
    let init = Api::of_trace(trace).own_name(OwnCall::Init);
    let is_idle = |name: &String| {
        let is_passive = |it: Function| {
            it.is_query()
                || !it.spec.effects.is_empty() && it.spec.effects.iter().all(|it| it.is_passive())
        };
        init == Some(name)
            || hrr_api::is_registration(name)
            || Function::named(name).is_some_and(is_passive)
    };
    let mut calls = trace.calls().map_while(Result::ok);
    trace.header.stopped.is_some()
        || calls.any(|call| {
            call.outcome.is_none() || !trace.functions().get(call.function).is_some_and(is_idle)
        })
}

/// Whether a file with a member's name is a member, and not a capture of its own or no trace at
/// all.
pub fn is_member(path: &Path) -> bool {
    match Trace::open(path) {
        Ok(trace) => trace.header.roster.is_some() || trace.header.end.is_none(),
        Err(error) => {
            !matches!(error, FormatError::Foreign | FormatError::Wrapped(_) | FormatError::NotAFile)
        }
    }
}

fn first_damage(trace: &Trace) -> Result<(), FormatError> {
    trace.damage().into_iter().try_for_each(|damage| Err(FormatError::Corrupt(damage)))
}

impl Member {
    pub(crate) fn new(path: PathBuf, trace: Trace) -> Self {
        Self { path, trace, received: None }
    }

    /// Reads standard input or a pipe to its end. `None` for any other name.
    pub(crate) fn receive(name: &Path) -> Result<Option<Self>> {
        let Some(received) = Received::from(name)? else { return Ok(None) };
        match Trace::open(&received.path()) {
            Ok(trace) => Ok(Some(Self { path: name.into(), trace, received: Some(received) })),
            Err(error) => Err(Error::Trace { path: name.into(), error }),
        }
    }

    pub(crate) fn is_received(&self) -> bool {
        self.received.is_some()
    }

    /// The path by which this process and its children can open the trace again.
    pub(crate) fn file(&self) -> PathBuf {
        self.received.as_ref().map_or_else(|| self.path.clone(), Received::path)
    }

    /// Adds the member's path to an error.
    pub(crate) fn error(&self, error: FormatError) -> Error {
        Error::Trace { path: self.path.clone(), error }
    }

    /// The labels under which a roster may list this trace: its own, and that of its whole rank. A
    /// trace that outlived its `hrr capture` has no roster, so the parts of its file's name are used.
    fn labels(&self) -> Vec<String> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let roster = self.trace.header.roster.as_ref();
        let parts: Vec<_> = roster.map_or(&*name, |it| &it.label).split('.').collect();
        let starts = if roster.is_some() { 0..1 } else { 1..parts.len() };
        let spans = starts
            .flat_map(|start| (start..parts.len().min(start + 2)).map(move |end| start..=end));
        spans.map(|span| parts[span].join(".")).collect()
    }
}

/// The ranks that did no GPU work, from the text of a job's list. A rank's last line counts.
pub fn idle_ranks(list: &str) -> BTreeSet<u32> {
    let state = |line: &str| {
        line.split_once(' ').and_then(|(rank, state)| Some((rank.parse().ok()?, state == "idle")))
    };
    let states: BTreeMap<u32, bool> = list.lines().filter_map(state).collect();
    states.into_iter().filter_map(|(rank, is_idle)| is_idle.then_some(rank)).collect()
}

/// The lists of a run's job in a folder and below it.
fn job_lists(folder: &Path, run: &str, found: &mut Vec<String>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        match (entry.file_type(), name.starts_with('.')) {
            (Ok(kind), false) if kind.is_dir() => job_lists(&entry.path(), run, found),
            (Ok(kind), true) if kind.is_file() && name.ends_with(&format!(".{run}")) => {
                found.extend(std::fs::read_to_string(entry.path()))
            }
            _ => {}
        }
    }
}

/// The traces in a folder and below it, in order. Any other name stands for itself.
pub fn expand(name: &Path) -> Result<Vec<PathBuf>> {
    fn walk(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
        let unreadable = |error| Error::UnreadableFolder { path: folder.into(), error };
        for entry in folder.read_dir().map_err(unreadable)? {
            let (kind, path) = entry.and_then(|it| Ok((it.file_type()?, it.path())))?;
            match kind.is_dir() {
                _ if path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) => {}
                true => walk(&path, found)?,
                false => {
                    found.extend(path.extension().is_some_and(|it| it == "hrr").then_some(path))
                }
            }
        }
        Ok(())
    }
    let mut found = Vec::new();
    if !name.is_dir() {
        return Ok(vec![name.into()]);
    }
    walk(name, &mut found)?;
    if found.is_empty() {
        return Err(Error::NoTraceInFolder(name.into()));
    }
    found.sort();
    Ok(found)
}

/// The traces that a name stands for, if it is not a folder's.
pub fn find_members(name: &Path) -> Result<Vec<Member>> {
    let found = Member::receive(name)?.map_or_else(|| find_files(name), |only| Ok(vec![only]))?;
    if let Some(Member { path, .. }) = found.iter().find(|it| hrr_analysis::is_uncut(&it.trace)) {
        return Err(Error::UncutWindow(path.clone()));
    }
    Ok(found)
}

/// The trace of that name, and the members of the set of that name. There are both if
/// `hrr capture` has not ended, or a process outlived it.
fn find_files(name: &Path) -> Result<Vec<Member>> {
    let mut others = set::members(name);
    let is_wrapped = |path: &Path| matches!(Trace::open(path), Err(FormatError::Wrapped(_)));
    others.retain(|(_, path)| is_member(path) || is_wrapped(path));
    let own = (others.is_empty() || name.exists()).then(|| open(name)).transpose()?;
    let mut found: Vec<_> = own.map(|trace| Member::new(name.into(), trace)).into_iter().collect();
    let has_own = !found.is_empty();
    for (label, path) in others {
        let is_pending = label.contains("pid");
        let member = match Trace::open(&path) {
            Ok(trace) if is_pending && !uses_gpu(&trace) => continue,
            Err(FormatError::Empty | FormatError::TruncatedHeader) if is_pending => continue,
            Err(_) if has_own => continue,
            Err(error) => return Err(Error::Trace { path, error }),
            Ok(trace) => Member::new(path, trace),
        };
        match found.first() {
            Some(first)
                if run_of(&first.trace).is_some()
                    && run_of(&first.trace) == run_of(&member.trace) =>
            {
                found.push(member)
            }
            Some(_) if has_own => {}
            Some(first) => return Err(Error::DifferentRuns(first.path.clone(), member.path)),
            None => found.push(member),
        }
    }
    if found.is_empty() {
        open(name)?;
    }
    Ok(found)
}

impl TraceSet {
    /// Finds the traces, and checks all their bytes, so that damage shows before anything is
    /// reported.
    pub fn open(name: &Path) -> Result<Self> {
        let set = Self::find(&[name])?;
        set.check_all()?;
        Ok(set)
    }

    /// [`Self::open`] for a task that takes one process.
    pub fn open_one(name: &Path) -> Result<Self> {
        let set = Self::open(name)?;
        if let [first, _, ..] = &set.members[..] {
            return Err(Error::SeveralTraces { name: name.into(), first: first.path.clone() });
        }
        Ok(set)
    }

    /// Finds the traces, and checks only their framing.
    pub fn find(names: &[impl AsRef<Path>]) -> Result<Self> {
        let mut members = Vec::new();
        for name in names {
            for file in expand(name.as_ref())? {
                members.extend(find_members(&file)?);
            }
        }
        let is_single = matches!((names, &members[..]), ([name], [only])
            if name.as_ref() == only.path || name.as_ref().is_dir());
        Ok(Self { is_single, ..Self::of(members).without_idle_ranks(names) })
    }

    /// Ranks that wrote to folders of their own could not tell each other which of them did no GPU work.
    /// `names` are what the user gave.
    pub(crate) fn without_idle_ranks(mut self, names: &[impl AsRef<Path>]) -> Self {
        let runs: HashSet<_> = self.members.iter().filter_map(|it| run_of(&it.trace)).collect();
        let mut lists = Vec::new();
        if let ([run], false) = (&Vec::from_iter(runs)[..], self.absent.is_empty()) {
            names.iter().for_each(|name| job_lists(name.as_ref(), run, &mut lists));
        }
        let idle: HashSet<_> =
            lists.iter().flat_map(|it| idle_ranks(it)).map(|it| format!("rank{it}")).collect();
        self.absent.retain(|label| !idle.contains(label));
        self
    }

    /// A set of these traces. A file that is given twice counts once.
    pub fn of(mut members: Vec<Member>) -> Self {
        let mut seen = HashSet::new();
        members
            .retain(|member| member.is_received() || seen.insert(member.path.canonicalize().ok()));
        let labels =
            |it| Member::labels(it).into_iter().map(move |label| (run_of(&it.trace), label));
        let mut known: HashSet<_> = members.iter().flat_map(labels).collect();
        let (mut absent, mut last) = (Vec::new(), None);
        for Member { trace, .. } in &members {
            let listed =
                trace.header.roster.as_ref().map(|roster| (run_of(trace), &roster.members));
            // The traces of a large job all have the same roster.
            if let Some((run, labels)) =
                listed.filter(|_| std::mem::replace(&mut last, listed) != listed)
            {
                absent
                    .extend(labels.iter().filter(|it| known.insert((run, (*it).clone()))).cloned());
            }
        }
        Self { members, absent, is_single: false }
    }

    /// The member of a set from [`Self::open_one`].
    pub fn first(&self) -> &Member {
        &self.members[0]
    }

    /// Whether the user asked about whole runs, and some of their traces are absent.
    pub fn is_incomplete(&self) -> bool {
        !self.is_single && !self.absent.is_empty()
    }

    /// Checks the payloads and the records. Damage is an error only if it leaves a trace no call.
    pub(crate) fn check_all(&self) -> Result<()> {
        self.examine()?;
        self.require_calls()?;
        self.check_calls()
    }

    /// Looks for damage, which each trace then remembers.
    pub(crate) fn examine(&self) -> Result<()> {
        self.check(Trace::examine)
    }

    /// Fails with the first damage that has been found.
    pub fn require_undamaged(&self) -> Result<()> {
        self.check(first_damage)
    }

    /// Fails if a trace is damaged before its first call.
    pub(crate) fn require_calls(&self) -> Result<()> {
        self.check(|trace| {
            if trace.is_damaged() && trace.calls().next().is_none() {
                first_damage(trace)
            } else {
                Ok(())
            }
        })
    }

    /// Fails if a call cannot be decoded.
    pub(crate) fn check_calls(&self) -> Result<()> {
        self.check(|trace| trace.calls().try_for_each(|call| call.map(drop)))
    }

    fn check(&self, check: impl Fn(&Trace) -> Result<(), FormatError>) -> Result<()> {
        self.members.iter().try_for_each(|it| check(&it.trace).map_err(|error| it.error(error)))
    }
}
