//! Finds and opens the traces that a command was given.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use hrr_format::{Error, Trace, set};

use crate::destination::is_member;
use crate::gather::uses_gpu;

pub struct Member {
    pub path: PathBuf,
    pub trace: Trace,
}

pub struct Set {
    pub members: Vec<Member>,
    /// The labels of the other traces of their runs.
    pub absent: Vec<String>,
    /// One file was named, and it stands for itself alone.
    pub is_single: bool,
}

pub fn open(path: &Path) -> anyhow::Result<Trace> {
    Trace::open(path).with_context(|| path.display().to_string())
}

fn first_damage(trace: &Trace) -> Result<(), Error> {
    trace.damage().into_iter().try_for_each(|damage| Err(Error::Corrupt(damage)))
}

impl Member {
    fn run(&self) -> Option<&str> {
        self.trace.header.process.origin.as_ref().map(|origin| &*origin.run)
    }

    /// A roster may name a whole rank. A trace that outlived its hrr has only its file's name.
    fn answers_to(&self, label: &str) -> bool {
        let name = match &self.trace.header.roster {
            Some(roster) => return format!("{}.", roster.label).starts_with(&format!("{label}.")),
            None => self.path.file_name().unwrap_or_default().to_string_lossy(),
        };
        format!("{name}.").contains(&format!(".{label}."))
    }
}

/// The trace of that name, and the members of the set of that name. There are both if
/// `hrr capture` has not ended, or a process outlived it.
fn find(name: &Path) -> anyhow::Result<Vec<Member>> {
    let mut others = set::members(name);
    others.retain(|(_, path)| is_member(path));
    let own = (others.is_empty() || name.exists()).then(|| open(name)).transpose()?;
    let mut found: Vec<_> =
        own.map(|trace| Member { path: name.into(), trace }).into_iter().collect();
    let has_own = !found.is_empty();
    for (label, path) in others {
        let is_draft = label.contains("pid");
        let member = match Trace::open(&path) {
            Ok(trace) if is_draft && !uses_gpu(&trace) => continue,
            Err(Error::Empty | Error::Headless) if is_draft => continue,
            Err(_) if has_own => continue,
            trace => Member { trace: trace.with_context(|| path.display().to_string())?, path },
        };
        match found.first() {
            Some(first) if first.run().is_some() && first.run() == member.run() => {
                found.push(member)
            }
            Some(_) if has_own => {}
            Some(first) => bail!(
                "{} and {} are from different runs; name the files that you mean",
                first.path.display(),
                member.path.display()
            ),
            None => found.push(member),
        }
    }
    if found.is_empty() {
        open(name)?;
    }
    Ok(found)
}

impl Set {
    /// Also checks the payloads and the records, so that damage shows before anything is reported.
    pub fn open(names: &[PathBuf]) -> anyhow::Result<Self> {
        let set = Self::find(names)?;
        set.examine()?;
        set.require_calls()?;
        set.check_calls()?;
        Ok(set)
    }

    /// For a command that takes one process.
    pub fn open_one(name: &Path) -> anyhow::Result<Self> {
        let set = Self::open(&[name.into()])?;
        if let [first, _, ..] = &set.members[..] {
            bail!(
                "{} is a set of traces; name one of them, such as {}",
                name.display(),
                first.path.display()
            );
        }
        Ok(set)
    }

    pub fn examine(&self) -> anyhow::Result<()> {
        self.check(Trace::examine)
    }

    /// Fails with the first damage that has been found.
    pub fn require_sound(&self) -> anyhow::Result<()> {
        self.check(first_damage)
    }

    /// The same, where no call comes before it.
    pub fn require_calls(&self) -> anyhow::Result<()> {
        self.check(|trace| {
            if trace.is_damaged() && trace.calls().next().is_none() {
                first_damage(trace)
            } else {
                Ok(())
            }
        })
    }

    pub fn check_calls(&self) -> anyhow::Result<()> {
        self.check(|trace| trace.calls().try_for_each(|call| call.map(drop)))
    }

    fn check(&self, check: impl Fn(&Trace) -> Result<(), Error>) -> anyhow::Result<()> {
        let own = |it: &Member| check(&it.trace).with_context(|| it.path.display().to_string());
        self.members.iter().try_for_each(own)
    }

    /// Checks only the framing.
    pub fn find(names: &[PathBuf]) -> anyhow::Result<Self> {
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        for name in names {
            let is_new = |member: &Member| seen.insert(member.path.canonicalize().ok());
            members.extend(find(name)?.into_iter().filter(is_new));
        }
        let mut absent = Vec::new();
        let mut runs = HashSet::new();
        for member in &members {
            let labels = member.trace.header.roster.iter().flat_map(|roster| &roster.members);
            let is_here = |label: &str| {
                members.iter().any(|other| other.run() == member.run() && other.answers_to(label))
            };
            let labels = labels.filter(|label| runs.insert((member.run(), *label)));
            absent.extend(labels.filter(|label| !is_here(label)).cloned());
        }
        let is_single = matches!((names, &members[..]), ([name], [only]) if *name == only.path);
        Ok(Self { members, absent, is_single })
    }

    /// `None` if no trace is absent.
    pub fn absent_text(&self) -> Option<String> {
        const SHOWN: usize = 8;
        let shown = self.absent[..self.absent.len().min(SHOWN)].join(", ");
        let more = self.absent.len().saturating_sub(SHOWN);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        (!self.absent.is_empty()).then(|| format!("the run also has the traces of {shown}{more}"))
    }
}
