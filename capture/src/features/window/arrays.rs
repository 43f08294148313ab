//! Saves the contents of arrays, whose layout only the runtime knows, with copies of rows.

use std::collections::BTreeMap;
use std::io;

use hrr_api::layout::{ARRAY, Abi, HOST};
use hrr_api::{ANY_HOST_ADDRESS, Effect, Invocation, Kind, Object, OwnCall};
use hrr_format::{Data, Flow, Outcome};

use crate::encode::ArgumentReader;
use crate::output::status::report_missed;
use crate::state::{Recording, StateTracker};

/// The most bytes of one copy, unless a row has more.
const PIECE: u64 = 32 << 20;

/// The live arrays and mipmaps. Each has its bytes in a row, its rows and its slices, if those are
/// known.
#[derive(Default)]
pub struct Arrays(BTreeMap<u64, Option<[u64; 3]>>);

/// Some rows of one slice of an array.
struct Rows {
    array: u64,
    width: u64,
    rows: std::ops::Range<u64>,
    slice: u64,
}

impl Rows {
    /// The struct that describes their copy. `sides` names the array's side and then the host's.
    fn describe(&self, abi: Abi, copy: Kind, sides: [&str; 2], host: u64) -> Vec<u8> {
        let height = self.rows.end - self.rows.start;
        let value = |side: &str, name: &str| match (sides.iter().position(|it| *it == side), name) {
            (Some(0), "kind") => abi.memory_type(ARRAY),
            (Some(0), "array") => self.array,
            (Some(0), "y") => self.rows.start,
            (Some(0), "z") => self.slice,
            (Some(1), "kind") => abi.memory_type(HOST),
            (Some(1), "host") => host,
            (Some(1), "pitch") | (None, "width") => self.width,
            (Some(1), "rows") | (None, "height") => height,
            (None, "depth") => 1,
            _ => 0,
        };
        let mut bytes = vec![0; abi.measure(copy).0];
        fill(abi, copy, ["", ""], &mut bytes, &value);
        bytes
    }
}

/// Gives each number in a struct the value for its name and that of the field around it.
fn fill(
    abi: Abi,
    kind: Kind,
    [outer, name]: [&str; 2],
    bytes: &mut [u8],
    value: &dyn Fn(&str, &str) -> u64,
) {
    let Kind::Struct(fields) = kind else {
        return bytes
            .iter_mut()
            .zip(value(outer, name).to_le_bytes())
            .for_each(|(to, from)| *to = from);
    };
    for (field, place) in fields.iter().zip(abi.in_struct(fields)) {
        fill(abi, field.kind, [name, field.name], &mut bytes[place], value);
    }
}

impl Arrays {
    /// Follows a successful call.
    pub fn update(&mut self, state: &StateTracker, call: Invocation) {
        if let Some((Object::Array | Object::Mipmap, handle)) = call.destroyed() {
            self.0.remove(&handle);
        } else if call.has(|it| matches!(it, Effect::Formats(_)))
            && call.handles(Object::Mipmap).is_empty()
        {
            let whole = call.named("shape").or(call.named("extent"));
            let side = |name| match whole {
                Some(whole) => whole.find(name).value.number(),
                None => call.named(name).map_or(0, |it| it.value.number()),
            };
            for (object, handle) in call.handles_made() {
                let element = state.element_size(handle).filter(|_| object == Object::Array);
                let extent = |element| {
                    [side("width") * element, side("height").max(1), side("depth").max(1)]
                };
                self.0.insert(handle, element.map(extent));
            }
        }
    }

    /// The device must be idle.
    pub fn save(&self, recording: &'static Recording) -> io::Result<()> {
        for (&array, extent) in &self.0 {
            let Some([width, height, depth]) = *extent else {
                report_missed(
                    "had a mipmap or a compressed array when the window opened, and what it held is not saved",
                );
                continue;
            };
            let step = (PIECE / width.max(1)).max(1);
            for (slice, first) in
                (0..depth).flat_map(|z| (0..height).step_by(step as usize).map(move |y| (z, y)))
            {
                save(
                    recording,
                    &Rows { array, width, rows: first..height.min(first + step), slice },
                )?;
            }
        }
        Ok(())
    }
}

fn save(recording: &'static Recording, rows: &Rows) -> io::Result<()> {
    let Recording { runtime, trace, .. } = *recording;
    let function =
        runtime.api.own_function(OwnCall::CopyRows).expect("the API has the calls that it needs");
    let argument @ Kind::In(&copy) = function.spec.params[0].kind else {
        unreachable!("it takes a struct")
    };
    let mut bytes = vec![0u8; (rows.width * (rows.rows.end - rows.rows.start)) as usize];
    if !runtime.copy_rows(&mut rows.describe(
        runtime.abi,
        copy,
        ["src", "dst"],
        bytes.as_mut_ptr() as u64,
    )) {
        report_missed("had an array that could not be saved when the window opened");
        return Ok(());
    }
    let upload = rows.describe(runtime.abi, copy, ["dst", "src"], ANY_HOST_ADDRESS);
    let args = [ArgumentReader::new(recording).read_plain_struct(argument, &upload)?];
    let data = vec![Data::new(Flow::Upload, Some(trace.writer.store(&bytes)?))];
    let name = runtime.api.own_name(OwnCall::CopyRows).unwrap_or_default();
    trace.add_record(name, &args, &Outcome { data, ..Outcome::default() })
}
