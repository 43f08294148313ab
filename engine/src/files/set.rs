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
    pub fn run(&self) -> Option<&str> {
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

/// The traces in a folder and below it, in order. Any other name stands for itself.
pub fn expand(name: &Path) -> anyhow::Result<Vec<PathBuf>> {
    fn walk(folder: &Path, found: &mut Vec<PathBuf>) -> anyhow::Result<()> {
        for entry in folder
            .read_dir()
            .with_context(|| format!("cannot read the folder {}", folder.display()))?
        {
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
        bail!("{} is a folder with no .hrr file in it; name a trace", name.display());
    }
    found.sort();
    Ok(found)
}

/// The trace of that name, and the members of the set of that name. There are both if
/// `hrr capture` has not ended, or a process outlived it.
pub fn find(name: &Path) -> anyhow::Result<Vec<Member>> {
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
    if let Some(Member { path, .. }) = found.iter().find(|it| hrr_analysis::is_uncut(&it.trace)) {
        bail!(
            "{0} is a window whose capture has not ended; once it has, `hrr pack {0} -o FILE` cuts the window out",
            path.display()
        );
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
        let mut members = Vec::new();
        for name in names {
            for file in expand(name)? {
                members.extend(find(&file)?);
            }
        }
        let is_single = matches!((names, &members[..]), ([name], [only]) if *name == only.path || name.is_dir());
        Ok(Self { is_single, ..Self::of(members) })
    }

    /// Takes each file once.
    pub fn of(mut members: Vec<Member>) -> Self {
        let mut seen = HashSet::new();
        members.retain(|member| seen.insert(member.path.canonicalize().ok()));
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
        Self { members, absent, is_single: false }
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
