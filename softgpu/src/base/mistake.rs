//! What the sanitizer finds in a kernel, as plain data.

/// One work-item at one instruction.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Site {
    /// The dispatch's number in this process.
    pub launch: u32,
    /// The work-group's place in the running order.
    pub group: u32,
    /// The low half of the instruction's address.
    pub pc: u32,
    pub item: u16,
}

#[derive(Clone, Copy, Default)]
pub enum Place {
    #[default]
    None,
    Global(u64),
    /// An offset into shared memory.
    Shared(u32),
}

/// Where a value came from that depends on memory which was never written.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub load: Site,
    pub place: Place,
    /// The value is no longer a copy of those bytes.
    pub is_computed: bool,
    /// The first store of the computed value to global memory.
    pub store: Option<Site>,
}

/// What made such a value matter.
#[derive(Clone, Copy)]
pub enum Consequence {
    Branch(Site),
    Address(Site),
    /// It was computed with, and the result has reached the host's memory.
    ReadBack,
}

/// What an access does, as far as races go.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Use {
    Read,
    Write,
    /// A write of the value that was there.
    Rewrite,
    /// An atomic whose result is not used, such as an addition to a total.
    Update,
    /// An atomic whose result is used.
    Exchange,
    /// A load that passes the cache, or with which a wave spins on shared memory.
    Poll,
}

/// Why a work-item is not at a barrier that the rest of its group passes.
#[derive(Clone, Copy)]
pub enum Absence {
    /// It has ended, or its lane is disabled.
    Away(u16),
    AtAnother(Site),
    /// It went around the barrier, to an access that the others make after it.
    WentOn(Site),
}

#[derive(Clone, Copy)]
pub enum Mistake {
    /// The earlier access comes first.
    Race(Place, [(Site, Use); 2]),
    Unwritten(Origin, Consequence),
    PastShared {
        access: (Site, Use),
        offset: u32,
        size: u32,
    },
    Barrier {
        waiting: Site,
        absent: Absence,
    },
    MissingWait {
        load: Site,
        user: Site,
        /// The operand code of the register that the load fills. `None` if it fills `place`.
        register: Option<u16>,
        place: Place,
        /// As the assembler spells it.
        counter: &'static str,
    },
}

impl Use {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read | Self::Poll => "reads",
            Self::Write | Self::Rewrite => "writes",
            Self::Update | Self::Exchange => "updates",
        }
    }
}

impl Mistake {
    /// The instructions that tell it from others of its kind. The first is in the dispatch that it
    /// is reported with.
    pub fn sites(&self) -> [Site; 2] {
        match *self {
            Self::Race(_, [(a, _), (b, _)]) => {
                if a.pc < b.pc {
                    [a, b]
                } else {
                    [b, a]
                }
            }
            Self::Unwritten(Origin { load: site, .. }, _)
            | Self::PastShared { access: (site, _), .. }
            | Self::Barrier { waiting: site, .. }
            | Self::MissingWait { load: site, .. } => [site; 2],
        }
    }

    pub fn is_certain(&self) -> bool {
        match self {
            // Code may look at a maximum to see whether an atomic is worth its cost.
            Self::Race(_, sides) => sides.iter().any(|(_, how)| *how == Use::Write),
            // AMD's hardware counts the waves that arrive at any barrier, and not those that end.
            Self::Barrier { absent, .. } => matches!(absent, Absence::WentOn(_)),
            _ => true,
        }
    }
}

/// The mistakes of one dispatch or copy, each once.
#[derive(Default)]
pub struct Mistakes(pub Vec<Mistake>);

impl Mistakes {
    /// How many of one kind are kept. An unrolled loop has one mistake in many instructions.
    const MOST: usize = 64;

    #[cold]
    pub fn add(&mut self, new: Mistake) {
        let key = |it: &Mistake| (it.sites().map(|it| (it.launch, it.pc)), it.is_certain());
        let kind = std::mem::discriminant(&new);
        let mut same_kind = self.0.iter().filter(|it| std::mem::discriminant(*it) == kind);
        if same_kind.clone().count() < Self::MOST && same_kind.all(|it| key(it) != key(&new)) {
            self.0.push(new);
        }
    }
}
