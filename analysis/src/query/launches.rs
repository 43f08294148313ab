//! Each run of a kernel, with the memory that its arguments point to.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hrr_api::{Element, Invocation, LaunchShape, Object, Observed, Tensor, is_fault};
use hrr_format::{Error, Outcome, Trace};

use super::filter::contains;
use crate::describe::{CallFormatter, FormattedCall, Launched};
use crate::model::{Given, Model, Types};

/// What the call says that launches a kernel, or puts it into a graph.
pub struct LaunchSite {
    pub launched: Launched,
    pub shape: Option<LaunchShape>,
    pub site: Option<String>,
    /// The program's marker range.
    pub range: Option<String>,
}

/// The memory that one pointer among a kernel's arguments leads to.
#[derive(Clone)]
pub struct ArgumentBuffer {
    /// An index of [`Launched::arguments`].
    pub argument: usize,
    /// Where the pointer is in the bytes of that argument.
    pub pointer_at: usize,
    /// From the pointer to the end of its tensor, or else of its block or allocation.
    pub range: Range<u64>,
    pub element: Option<Element>,
    /// Set if `range` is one whole tensor.
    pub tensor: Option<Tensor>,
}

#[derive(Clone)]
pub struct KernelLaunch {
    /// For a node of a graph, the call that launched the graph.
    pub call: u64,
    /// For a node of a graph, the call that described it.
    pub node: Option<u64>,
    pub described: Arc<LaunchSite>,
    pub buffers: Vec<ArgumentBuffer>,
}

fn describe(formatted: FormattedCall, call: Invocation, kernel: String) -> Arc<LaunchSite> {
    let FormattedCall { launched, site, range, .. } = formatted;
    // A launch that earlier calls have set up in steps has only its kernel.
    let bare = || Launched { short_name: kernel.clone(), kernel, ..Launched::default() };
    Arc::new(LaunchSite {
        launched: launched.unwrap_or_else(bare),
        shape: call.shape(),
        site,
        range,
    })
}

fn buffer(given: &Given, types: &Types, argument: usize, pointer_at: usize) -> ArgumentBuffer {
    let (start, block) = (given.onwards.start, &given.range);
    let end_of = |tensor: &Tensor| block.start.saturating_add(tensor.bytes());
    let tensor = given.tensor.filter(|it| (start + 1..=block.end).contains(&end_of(it)));
    let range = start..tensor.as_ref().map_or(given.onwards.end, end_of);
    let known = || types.of(&range).map(|it| it.element);
    // One allocation may hold arrays of several types, so the signature comes before what is known of all.
    let element = tensor.map(|it| it.element).or(given.element).or_else(known);
    let tensor = tensor.filter(|_| start == block.start);
    ArgumentBuffer { argument, pointer_at, range, element, tensor }
}

fn buffers(model: &Model, types: &Types, site: &LaunchSite, all: &[Given]) -> Vec<ArgumentBuffer> {
    let mut found = Vec::new();
    for (index, argument) in site.launched.arguments.iter().enumerate() {
        let bytes = hex::decode(&argument.bytes).unwrap_or_default();
        for (nth, word) in bytes.as_chunks().0.iter().enumerate() {
            let address = model.memory.resolve(u64::from_le_bytes(*word));
            let given = all.iter().find(|it| it.onwards.start == address);
            found.extend(given.map(|it| buffer(it, types, index, 8 * nth)));
        }
    }
    found
}

/// The launches, in order, of the kernels that have `name` in theirs, in upper or lower case. Each
/// launch of a graph gives those of its nodes.
pub fn kernel_launches(trace: &Trace, name: &str) -> Result<Vec<KernelLaunch>, Error> {
    let (mut model, mut types) = (Model::new(trace, Observed::new())?, Types::default());
    let (mut formatter, mut found) = (CallFormatter::new(trace), Vec::new());
    let mut sites = HashMap::new();
    for call in trace.calls() {
        let mut call = call?;
        let kernels = model.invocation(&call).map_or(Vec::new(), |it| it.handles(Object::Kernel));
        let is_work = |it: Invocation| !kernels.is_empty() || model.launches_separable_graph(it);
        // A kernel may fault so soon that its launch returns the fault, or never returns.
        if call.outcome.as_ref().is_none_or(|it| is_fault(it.status))
            && model.invocation(&call).is_some_and(is_work)
        {
            call.outcome = Some(Outcome::default());
        }
        let invocation = model.invocation(&call).filter(|_| call.succeeded());
        let mut names = kernels.iter().map(|it| formatter.handle(Object::Kernel, *it));
        match invocation.zip(names.find(|it| contains(it, name))) {
            Some((launch, kernel)) => {
                sites.insert(call.number, describe(formatter.format(&call), launch, kernel));
            }
            None => formatter.skip(&call),
        }
        invocation.inspect(|it| types.follow_call(*it));
        model.follow_without_data(call, &mut |model, execution| {
            let (call, work) = (execution.call, execution.work);
            types.follow_work(work);
            if let Some((site, launch)) = sites.get(&work.call).zip(work.launch.as_ref()) {
                found.push(KernelLaunch {
                    call,
                    node: (work.call != call).then_some(work.call),
                    described: site.clone(),
                    buffers: buffers(model, &types, site, &launch.buffers),
                });
            }
        })?;
    }
    Ok(found)
}
