//! `hrr replay`, of one trace or of many. One that fails, or cannot be read, does not stop the rest.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::bail;

use crate::baseline::Baseline;
use crate::set::{self, Member, Set};
use crate::verdicts::{self, Unread};
use crate::{args, junit, replay, update};

#[derive(clap::Args)]
#[command(next_help_heading = "Suites")]
pub struct Flags {
    /// Also write the results as JUnit XML, over any older file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Replay only the Kth of N parts, counted from 1
    #[arg(long, value_name = "K/N", value_parser = shard)]
    shard: Option<(usize, usize)>,
    /// Make the bytes that truly differ the expected ones, in the trace itself
    #[arg(long, conflicts_with_all = ["stress", "tolerance", "replace_kernel", "faithful"])]
    update: bool,
    /// Fail if a kernel is slower than in this output of --timing --json
    #[arg(long, value_name = "FILE", conflicts_with = "stress")]
    baseline: Option<PathBuf>,
    /// By how much it may be slower
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent, requires = "baseline")]
    max_slowdown: f64,
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let parts = text
        .split_once('/')
        .and_then(|(nth, count)| nth.trim().parse().ok().zip(count.trim().parse().ok()));
    parts
        .filter(|(nth, count)| (1..=*count).contains(nth))
        .ok_or("give a part and the number of parts, from 1/4 to 4/4 for example")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("give a percentage, such as 10")
}

/// The traces that can be replayed, and the others. The members of a set stay in one shard.
fn gather(names: &[PathBuf], shard: Option<(usize, usize)>) -> anyhow::Result<(Set, Vec<Unread>)> {
    let (mut found, mut places) = (Vec::new(), HashMap::new());
    for name in names {
        for path in set::expand(name)? {
            match set::find(&path) {
                Ok(members) => found.extend(members.into_iter().map(Ok)),
                Err(error) => found.push(Err((path, format!("{error:#}")))),
            }
        }
    }
    let (nth, count) = shard.unwrap_or((1, 1));
    found.retain(|it| {
        let key = match it {
            Ok(member)
                if member.trace.header.roster.is_some() || member.trace.header.end.is_none() =>
            {
                member.run().unwrap_or_default().into()
            }
            Ok(Member { path, .. }) | Err((path, _)) => path.clone(),
        };
        let next = places.len();
        *places.entry(key).or_insert(next) % count + 1 == nth
    });
    if found.is_empty() {
        bail!(
            "shard {nth}/{count} has no trace, as there are only {}; use fewer shards",
            places.len()
        );
    }
    let (mut members, mut unread) = (Vec::new(), Vec::new());
    for member in found {
        let checked = member.and_then(|member| {
            let own = Set::of(vec![member]);
            match own.examine().and_then(|()| own.require_calls()).and_then(|()| own.check_calls())
            {
                Ok(()) => Ok(own.members),
                Err(error) => Err((own.members[0].path.clone(), format!("{error:#}"))),
            }
        });
        match checked {
            Ok(own) => members.extend(own),
            Err(why) => unread.push(why),
        }
    }
    Ok((Set::of(members), unread))
}

pub fn command(args: &args::Replay) -> anyhow::Result<u8> {
    let flags = &args.suite;
    let baseline = flags.baseline.as_deref().map(Baseline::read).transpose()?;
    let playing = &args::Playing {
        timing: args.playing.timing || baseline.is_some(),
        ..args.playing.clone()
    };
    // Rather now than after hours.
    flags.junit.iter().try_for_each(|path| junit::prepare(path))?;
    let is_suite = args.traces.len() > 1 || args.traces[0].is_dir() || flags.shard.is_some();
    let settings = |trace: &_| replay::settings(trace, playing, args.device);
    let replayed = if is_suite {
        gather(&args.traces, flags.shard)
    } else {
        Set::find(&args.traces).map(|set| (set, Vec::new()))
    };
    let replayed = replayed
        .and_then(|(set, unread)| Ok((replay::replay(&set, playing, settings)?, set, unread)));
    let (mut outcomes, mut set, unread) = replayed.inspect_err(|error| {
        let unread = [(args.traces[0].clone(), format!("{error:#}"))];
        _ = flags
            .junit
            .iter()
            .try_for_each(|path| junit::write(path, &Set::of(Vec::new()), &[], &unread));
    })?;
    for (member, outcome) in set.members.iter_mut().zip(&mut outcomes) {
        if flags.update {
            update::accept(member, outcome, playing);
        }
        if let (Some(baseline), Ok((_, report))) = (&baseline, &mut *outcome)
            && let Err(error) = baseline.judge(member, report, flags.max_slowdown)
        {
            *outcome = Err(format!("{error:#}"));
        }
    }
    flags.junit.iter().try_for_each(|path| junit::write(path, &set, &outcomes, &unread))?;
    verdicts::print(&set, &outcomes, &unread, playing.json)
}
