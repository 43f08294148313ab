//! From recorded handles to the replay's.

use foldhash::{HashMap, HashSet};
use hrr_api::{Api, Effect, Invocation, Kind, Object};

#[derive(Default)]
pub struct Handles {
    actual: HashMap<(Object, u64), u64>,
    /// The graph of each node that the program added by a call, and not by capturing a stream.
    node_graphs: HashMap<u64, u64>,
    /// The streams that are sure to be alive.
    streams: HashMap<u64, u64>,
    /// How many references the replay holds to each device's primary context.
    references: HashMap<u64, u64>,
    destroyed: HashMap<(Object, u64), u64>,
    /// The bytes of opaque structs, such as a share of a device.
    opaque: HashMap<Vec<u8>, Vec<u8>>,
    /// The replay's own addresses that stand for the program's kernels and variables.
    pub tokens: HashSet<u64>,
    /// The kernels and variables of code that the runtime here refused to register.
    pub unregistered: HashSet<(Object, u64)>,
}

impl Handles {
    #[inline]
    pub fn get(&self, object: Object, recorded: u64) -> Option<u64> {
        let constant = object.is_constant(recorded).then_some(recorded);
        constant.or_else(|| self.actual.get(&(object, recorded)).copied())
    }

    /// The replay's streams that are sure to be alive.
    pub fn streams(&self) -> impl Iterator<Item = u64> {
        self.streams.values().copied()
    }

    pub fn opaque(&self, recorded: &[u8]) -> Option<&[u8]> {
        self.opaque.get(recorded).map(Vec::as_slice)
    }

    pub fn insert(&mut self, object: Object, recorded: u64, actual: u64) {
        self.actual.insert((object, recorded), actual);
        self.streams.extend((object == Object::Stream).then_some((recorded, actual)));
    }

    /// Gives a recorded handle another meaning, or none, and returns the one that it had.
    pub fn exchange(&mut self, handle: (Object, u64), actual: Option<u64>) -> Option<u64> {
        match actual {
            Some(actual) => self.actual.insert(handle, actual),
            None => self.actual.remove(&handle),
        }
    }

    /// Counts a reference that the replay has taken to a device's primary context.
    pub fn note_retain(&mut self, device: u64) {
        *self.references.entry(device).or_default() += 1;
    }

    /// Counts the references that a call takes or drops, and says whether streams may have ended
    /// with a context. To release a primary context ends nothing while references remain.
    fn may_end_streams(&mut self, api: &Api, call: Invocation) -> bool {
        match *call.function.spec.effects {
            [Effect::Retains { device, .. }] => self.note_retain(call.number(device)),
            [.., Effect::Releases(device)] => {
                let left = self.references.entry(call.number(device)).or_default();
                *left = left.saturating_sub(1);
                return *left == 0 && api.behaviour.has_contexts;
            }
            _ => {}
        }
        call.function.may_end_context()
    }

    /// Brings back the destroyed handles that a call uses. It is for a call that never returned in the
    /// recording, where the use of a destroyed handle may be the reason.
    pub fn revive(&mut self, call: Invocation) {
        call.inputs(|part| {
            if let Some((handle, actual)) =
                part.handle().and_then(|it| self.destroyed.remove_entry(&it))
            {
                self.actual.entry(handle).or_insert(actual);
            }
        });
    }

    /// Takes note of what a call made and destroyed, once it has succeeded both times.
    pub fn follow(&mut self, api: &Api, recorded: Invocation, replayed: Invocation) {
        let [was, is] = [recorded, replayed].map(|call| {
            let mut made = Vec::new();
            call.made(|part| {
                made.extend(
                    matches!(part.kind, Kind::Opaque(_)).then(|| part.value.bytes().to_vec()),
                )
            });
            made
        });
        self.opaque.extend(was.into_iter().zip(is));
        let (mut was, mut is) = (recorded.handles_made(), replayed.handles_made());
        let params = recorded.function.spec.params;
        if params.iter().any(|param| matches!(param.kind, Kind::Filled(_) | Kind::Lent(_))) {
            // Another runtime may list the nodes in another order, so known ones are paired first.
            was.retain(|&(object, handle)| {
                let known = self
                    .get(object, handle)
                    .filter(|_| object == Object::Node && self.node_graphs.contains_key(&handle));
                let at =
                    known.and_then(|known| is.iter().position(|found| *found == (object, known)));
                at.map(|at| is.remove(at)).is_none()
            });
        } else if let ([(Object::Node, node), ..], [_, graph, ..]) = (&was[..], params)
            && let Kind::Handle(Object::Graph) = graph.kind
        {
            self.node_graphs.insert(*node, recorded.number(1));
        }
        for ((object, was), (_, is)) in was.into_iter().zip(is).filter(|(_, is)| is.1 != 0) {
            self.insert(object, was, is);
        }
        if self.may_end_streams(api, recorded) {
            self.streams.clear();
        }
        let Some(destroyed) = recorded.destroyed() else { return };
        self.destroyed.extend(self.actual.remove_entry(&destroyed));
        match destroyed {
            (Object::Graph, graph) => self.node_graphs.retain(|_, owner| *owner != graph),
            (Object::Stream, stream) => _ = self.streams.remove(&stream),
            (Object::Node, node) => _ = self.node_graphs.remove(&node),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use hrr_api::Function;
    use hrr_format::Value;

    use super::*;

    /// Whether a stream is still known to be alive after these calls on device 0.
    fn stream_outlives(names: &[&str]) -> bool {
        let mut handles = Handles::default();
        handles.insert(Object::Stream, 0xa0, 0xb0);
        for name in names {
            let function = Function::named(name).unwrap();
            let (args, outputs) = (&[Value::Number(0), Value::Number(0)], &[Value::Number(0xc0)]);
            let call = Invocation { function, args, outputs };
            handles.follow(Api::of_symbol(name.as_bytes()).unwrap(), call, call);
        }
        handles.streams().eq([0xb0])
    }

    #[test]
    fn streams_end_only_with_the_last_reference_to_their_context() {
        let (retain, release) = ("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease_v2");
        assert!(stream_outlives(&[retain, retain, release]));
        assert!(!stream_outlives(&[retain, retain, release, release]));
        assert!(!stream_outlives(&[retain, retain, "cuDevicePrimaryCtxReset_v2"]));
        assert!(stream_outlives(&["hipDevicePrimaryCtxRetain", "hipDevicePrimaryCtxRelease"]));
    }
}
