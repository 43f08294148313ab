//! Writes scripts for `fixtures/bugs/scripted.hip`.
//!
//! Each buffer remembers the streams that last used it. Before a use that conflicts with those, the
//! script gets one of the many ways to wait for them. None of hrr's own rules of order is used.

use std::collections::BTreeSet;

/// The numbers of elements in a buffer: the fewest, odd ones, and those around a page.
const COUNTS: [usize; 6] = [1, 2, 7, 63, 1024, 1025];
const FILLS: [usize; 4] = [0, 1, 0xA5, 0xFF];
const STEPS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
struct Stream {
    device: usize,
    /// 0 is the null stream, 1 and 2 block, and 3 and 4 do not.
    nth: usize,
}

impl Stream {
    /// Whether all work on the two is in the order in which it was queued.
    fn keeps_order_with(self, other: Self) -> bool {
        let nths = [self.nth, other.nth];
        self == other
            || self.device == other.device && nths.contains(&0) && nths.iter().all(|it| *it < 3)
    }
}

struct Buffer {
    /// The verb that allocates it.
    kind: &'static str,
    device: usize,
    /// The streams whose work on it may be unfinished, and whether that work writes.
    users: Vec<(Stream, bool)>,
}

pub struct Program {
    random: fastrand::Rng,
    buffers: Vec<Buffer>,
    is_capturing: bool,
    pub script: String,
    /// The size of each buffer that has a bug, which no other buffer has, and the finding's kind.
    pub bugs: BTreeSet<(u64, String)>,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let (buffers, is_capturing, script, bugs) = Default::default();
        Self { random: fastrand::Rng::with_seed(seed), buffers, is_capturing, script, bugs }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.random.choice(choices).unwrap()
    }

    fn stream_on(&mut self, device: usize) -> Stream {
        Stream { device, nth: self.random.usize(..5) }
    }

    fn line(&mut self, verb: &str, on: Stream, [b, c]: [usize; 2]) {
        let thread = u8::from(!self.is_capturing && self.random.u8(..8) == 0);
        self.script +=
            &format!("{thread} {} {verb} {} {b} {c}\n", on.device, on.device * 5 + on.nth);
    }

    /// Makes a stream, or else the host, wait for the work that is on another.
    fn wait(&mut self, waiting: Option<Stream>, on: Stream) {
        match waiting {
            Some(stream) if stream.keeps_order_with(on) => return,
            Some(stream) if self.random.bool() => {
                self.line("record", on, [0; 2]);
                return self.line("wait", stream, [on.device, 0]);
            }
            _ => {}
        }
        let (verb, events) = self.pick(&[
            ("sync_stream", 0),
            ("sync_device", 0),
            ("poll_stream", 0),
            ("callback", 0),
            ("free_other", 0),
            ("sync_event", 1),
            ("poll_event", 1),
            ("poll_time", 2),
        ]);
        (0..events).for_each(|event| self.line("record", on, [event, 0]));
        self.line(verb, on, [0; 2]);
    }

    /// Orders a use of a buffer, by a stream or else by the host, after those that it conflicts with.
    fn claim(&mut self, buffer: usize, by: Option<Stream>, writes: bool) {
        for (user, has_written) in self.buffers[buffer].users.clone() {
            if writes || has_written {
                self.wait(by, user);
            }
        }
        self.buffers[buffer].users.retain(|_| !writes);
        self.buffers[buffer].users.extend(by.map(|stream| (stream, writes)));
    }

    fn allocate(&mut self, kind: &'static str, on: Stream, count: usize) -> usize {
        self.line(kind, on, [self.buffers.len(), count]);
        self.buffers.push(Buffer { kind, device: on.device, users: vec![(on, true)] });
        self.buffers.len() - 1
    }

    fn write(&mut self, buffer: usize, on: Stream) {
        let is_on_host = ["pinned", "managed", "registered"].contains(&self.buffers[buffer].kind);
        let verb = self.pick(&["fill", "upload", "store"][..2 + usize::from(is_on_host)]);
        self.claim(buffer, (verb != "store").then_some(on), true);
        let value = self.pick(&FILLS);
        self.line(verb, on, [buffer, value]);
    }

    fn begin(&mut self) {
        let mut kinds = [
            "device",
            "device",
            "pinned",
            "managed",
            "fine_grained",
            "pooled",
            "variable",
            "registered",
        ];
        self.random.shuffle(&mut kinds);
        for kind in &kinds[..5] {
            let device = usize::from(self.random.u8(..4) == 0);
            let (on, count) = (self.stream_on(device), self.pick(&COUNTS));
            let buffer = self.allocate(kind, on, if *kind == "variable" { 1024 } else { count });
            self.write(buffer, on);
        }
    }

    fn step(&mut self) {
        let to = self.random.usize(..self.buffers.len());
        let on = self.stream_on(self.buffers[to].device);
        let is_reached = |it: &Buffer| it.device == on.device || it.kind == "pinned";
        let others =
            (0..self.buffers.len()).filter(|it| *it != to && is_reached(&self.buffers[*it]));
        let from = self.random.choice(others.collect::<Vec<_>>());
        match (self.pick(&["kernel", "kernel", "copy", "graph", "write", "download"]), from) {
            ("write", _) | (_, None) => self.write(to, on),
            ("download", _) => self.download(to, on),
            (verb, Some(from)) => {
                self.claim(from, Some(on), false);
                self.claim(to, Some(on), true);
                self.is_capturing = verb == "graph" && on.nth != 0;
                self.is_capturing.then(|| self.line("capture", on, [0; 2]));
                self.line(if verb == "copy" { verb } else { "kernel" }, on, [to, from]);
                self.is_capturing.then(|| self.line("launch", on, [0; 2]));
                self.is_capturing = false;
            }
        }
    }

    fn download(&mut self, buffer: usize, on: Stream) {
        self.claim(buffer, Some(on), false);
        self.line("download", on, [buffer, 0]);
    }

    fn end(&mut self) {
        while let Some(&Buffer { kind, device, .. }) = self.buffers.last() {
            let (buffer, on) = (self.buffers.len() - 1, self.stream_on(device));
            self.download(buffer, on);
            self.claim(buffer, (kind == "pooled").then_some(on), true);
            let verb = match kind {
                "pinned" => "free_pinned",
                "pooled" => "free_pooled",
                "registered" => "unregister",
                "variable" => "free_null",
                _ => "free",
            };
            self.line(verb, on, [buffer, 0]);
            self.buffers.pop();
        }
    }

    pub fn add_correct(&mut self) {
        self.begin();
        (0..STEPS).for_each(|_| self.step());
        self.end();
    }

    /// `nth` must differ for each program of a script.
    pub fn add_with_bug(&mut self, nth: usize) {
        self.begin();
        let before = self.random.usize(..STEPS);
        (0..before).for_each(|_| self.step());
        let (count, device) = (100 + nth, self.random.usize(..2));
        let on = self.stream_on(device);
        let kind = self.plant(on, count);
        self.bugs.insert((4 * count as u64, kind.into()));
        self.line("sync_device", on, [0; 2]);
        (before..STEPS).for_each(|_| self.step());
        self.end();
    }

    /// Plants a bug on new buffers of this many elements, and returns the kind of its finding.
    fn plant(&mut self, on: Stream, count: usize) -> &'static str {
        let kind = self.pick(&[
            "race",
            "race",
            "race",
            "use_after_free",
            "out_of_bounds",
            "never_written",
            "pinned_reuse",
        ]);
        let victim =
            self.allocate(if kind == "pinned_reuse" { "pinned" } else { "device" }, on, count);
        let other = self.allocate("device", on, count);
        if kind != "never_written" {
            [victim, other].into_iter().for_each(|buffer| self.write(buffer, on));
        }
        self.line("sync_device", on, [0; 2]);
        match kind {
            "race" => self.plant_race(on, victim, other),
            "use_after_free" => {
                ["free", "bad_fill"].into_iter().for_each(|verb| self.line(verb, on, [victim, 0]))
            }
            "out_of_bounds" => self.line("bad_fill", on, [victim, 1]),
            "never_written" => self.line("download", on, [victim, 0]),
            _ => {
                self.line("kernel", on, [other, victim]);
                // A store that capture sees while the kernel still runs may be taken for another's.
                self.line("pause", on, [0; 2]);
                self.line("store", on, [victim, 0]);
            }
        }
        self.buffers.truncate(victim);
        kind
    }

    /// Two streams use the victim, with something in between that only looks like a wait.
    fn plant_race(&mut self, first: Stream, victim: usize, other: usize) {
        let all = (0..5).map(|nth| Stream { nth, ..first });
        let second = self.pick(&all.filter(|it| !it.keeps_order_with(first)).collect::<Vec<_>>());
        let elsewhere = Stream { device: 1 - first.device, nth: 3 };
        let writes =
            [("fill", [victim, 1]), ("copy", [victim, other]), ("kernel", [victim, other])];
        let reads = [("copy", [other, victim]), ("kernel", [other, victim])];
        let mut uses = [self.pick(&writes), self.pick(&[&writes[..], &reads].concat())];
        self.random.shuffle(&mut uses);
        let decoy = self.pick(&[
            ("free_null", first, [0; 2]),
            ("copy_nothing", first, [victim, 0]),
            ("sync_stream", second, [0; 2]),
            ("sync_event", first, [0; 2]),
            ("wait", second, [first.device, 0]),
            ("sync_device", elsewhere, [0; 2]),
            ("free_other", elsewhere, [0; 2]),
        ]);
        self.line("record", first, [0; 2]);
        for (verb, on, buffers) in
            [(uses[0].0, first, uses[0].1), decoy, (uses[1].0, second, uses[1].1)]
        {
            self.line(verb, on, buffers);
        }
    }
}
