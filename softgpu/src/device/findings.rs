//! Tells a replay what the sanitizer has seen of a dispatch, and puts its mistakes into words.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use parking_lot::Mutex;

use super::grid::Geometry;
use super::loader::CodeObject;
use super::report::{WavePosition, instruction, register_name};
use crate::base::mistake::{Absence, Consequence, Mistake, Mistakes, Origin, Place, Site};
use crate::base::observer::{self, Event, Finding, FindingKind, LISTENER, Listener};
use crate::base::settings::LARGE_BAR;
use crate::execute::sanitizer::{LaunchWatch, Touching};

/// How many findings of one kind, in different lines, are reported at a time.
const MOST_OF_A_KIND: usize = 8;

/// What it takes to put a [`Site`] into words.
struct Launch {
    code_object: Arc<CodeObject>,
    geometry: Geometry,
    /// The instructions that have raced. What they load may be unwritten only by that accident.
    raced: Vec<u32>,
}

/// By their numbers: the dispatch that is being reported, and those that an origin in memory may name.
static LAUNCHES: Mutex<BTreeMap<u32, Launch>> = Mutex::new(BTreeMap::new());

/// A dispatch that has ended.
pub struct Ended<'a> {
    pub number: u32,
    pub kernel: &'a str,
    pub arguments: &'a [u8],
    pub code_object: Arc<CodeObject>,
    pub geometry: Option<Geometry>,
    /// The address of its memory fault.
    pub fault: Option<u64>,
}

pub fn report_dispatch(listener: Listener, ended: Ended, seen: LaunchWatch) {
    let Ended { number, kernel, arguments, code_object, geometry, fault } = ended;
    if let Some(geometry) = geometry {
        let races = seen.found.0.iter().filter(|it| matches!(it, Mistake::Race(..)));
        let raced = races.flat_map(Mistake::sites).map(|it| it.pc).collect();
        LAUNCHES.lock().insert(number, Launch { code_object, geometry, raced });
        report_mistakes(seen.found);
        if !seen.has_stored_marks {
            LAUNCHES.lock().remove(&number);
        }
    }
    listener(Event::Kernel, kernel.as_ptr() as u64, kernel.len() as u64);
    listener(Event::Arguments, arguments.as_ptr() as u64, arguments.len() as u64);
    let kinds = [
        (Touching::Read, Event::Read),
        (Touching::Write, Event::Write),
        (Touching::Atomic, Event::Atomic),
    ];
    for (how, event) in kinds {
        seen.touched.ranges(how, |range| listener(event, range.start, range.end));
    }
    fault.inspect(|address| listener(Event::Fault, *address, 0));
    for name in observer::take_inexact() {
        listener(Event::Inexact, name.as_ptr() as u64, name.len() as u64);
    }
    listener(Event::End, number.into(), (!*LARGE_BAR).into());
}

pub fn report_mistakes(Mistakes(mut all): Mistakes) {
    let Some(listener) = LISTENER.get().filter(|_| !all.is_empty()) else { return };
    let (launches, mut reported) = (LAUNCHES.lock(), HashSet::new());
    all.sort_by_key(|it| !it.is_certain());
    for mistake in all {
        let (sites, kind) = (mistake.sites(), kind_of(&mistake));
        let Some(launch) = launches.get(&sites[0].launch) else { continue };
        let is_raced =
            matches!(mistake, Mistake::Unwritten(..)) && launch.raced.contains(&sites[0].pc);
        // A loop that is unrolled has the same mistake in several instructions of one line.
        let mut lines =
            sites.map(|it| launch.code_object.line(launch.pc(it)).ok_or(launch.offset(it)));
        lines.sort();
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(&lines);
        // Work-items that have returned are absent from every later barrier.
        let is_return = matches!(mistake, Mistake::Barrier { .. }) && !mistake.is_certain();
        let most = if is_return { 1 } else { MOST_OF_A_KIND };
        let is_full = reported.iter().filter(|(own, _)| *own == kind).count() >= most;
        if is_raced || is_full || !reported.insert((kind, key)) {
            continue;
        }
        let Some((text, place)) = describe(&launches, &mistake) else { continue };
        let finding = Finding {
            launch: sites[0].launch.into(),
            kind,
            is_certain: mistake.is_certain().into(),
            address: if let Place::Global(address) = place { address } else { 0 },
            key,
            text: [text.as_ptr() as u64, text.len() as u64],
        };
        listener(Event::Finding, &raw const finding as u64, size_of::<Finding>() as u64);
    }
}

fn kind_of(mistake: &Mistake) -> FindingKind {
    match mistake {
        Mistake::Race(..) => FindingKind::Race,
        Mistake::Unwritten(_, Consequence::ReadBack) => FindingKind::UnwrittenReadBack,
        Mistake::Unwritten(..) => FindingKind::UnwrittenUsed,
        Mistake::PastShared { .. } => FindingKind::PastShared,
        Mistake::Barrier { .. } => FindingKind::Barrier,
        Mistake::MissingWait { .. } => FindingKind::MissingWait,
    }
}

impl Launch {
    fn offset(&self, site: Site) -> u32 {
        site.pc.wrapping_sub(self.code_object.code.base() as u32)
    }

    fn pc(&self, site: Site) -> u64 {
        self.code_object.code.base() + u64::from(self.offset(site))
    }
}

/// The replay puts a global address before the text, since it knows the recorded one.
fn describe(launches: &BTreeMap<u32, Launch>, mistake: &Mistake) -> Option<(String, Place)> {
    let who = |site: Site| {
        let launch = launches.get(&site.launch)?;
        let own = launch.geometry.position(site.group.into()).1;
        Some(WavePosition {
            pc: launch.pc(site),
            group: own.id,
            size: own.size,
            item: site.item.into(),
        })
    };
    let code =
        |site: Site| launches.get(&site.launch).map(|it| instruction(&it.code_object, it.pc(site)));
    let does = |site, verb: &str| Some(format!("{} {verb} {}", who(site)?, code(site)?));
    let (text, place) = match *mistake {
        Mistake::Race(place, sides) => {
            let [first, second] =
                sides.map(|(site, how)| does(site, &format!("{} it with", how.verb())));
            (format!("{}, and {}", first?, second?), place)
        }
        Mistake::Unwritten(Origin { load, place, store, .. }, consequence) => {
            let then = match consequence {
                Consequence::Branch(site) => does(site, "branches on the value with"),
                Consequence::Address(site) => does(site, "makes an address of the value for"),
                Consequence::ReadBack => does(store?, "stores something computed from it with"),
            };
            (format!("{}, and {}", does(load, "reads what was never written with")?, then?), place)
        }
        Mistake::PastShared { access: (site, how), offset, size } => {
            let verb = format!(
                "{} offset {} of {size} bytes of shared memory with",
                how.verb(),
                offset.cast_signed()
            );
            (does(site, &verb)?, Place::None)
        }
        Mistake::Barrier { waiting, absent } => {
            let absent = match absent {
                Absence::Away(item) => format!("{} does not come", who(Site { item, ..waiting })?),
                Absence::AtAnother(site) => does(site, "waits at")?,
                Absence::WentOn(site) => does(site, "goes around it to")?,
            };
            (format!("{}, but {absent}", does(waiting, "waits at")?), Place::None)
        }
        Mistake::MissingWait { load, user, register, place, counter } => {
            let filled = register.map_or("it".into(), register_name);
            let load = does(load, &format!("loads {filled} with"))?;
            (
                format!(
                    "{load}, and with no wait for {counter} that covers it, {}",
                    does(user, "uses it in")?
                ),
                place,
            )
        }
    };
    Some(match place {
        Place::Shared(offset) => (format!("at offset {offset} of shared memory, {text}"), place),
        _ => (text, place),
    })
}
