//! What `diff` ignores, and what it reports.

use hrr_analysis::{Diff, DifferenceKind, diff};
use hrr_format::Value;

use crate::builder::*;

/// A kind of difference, its first call in each run, and how many calls differ in that way.
type Expected = (DifferenceKind, [Option<u64>; 2], u64);

#[track_caller]
fn check(one: Vec<Step>, other: Vec<Step>, expected: &[Expected]) -> Diff {
    let diff = diff([&Run::new(one).trace, &Run::new(other).trace]).unwrap();
    let found = diff.differences.iter().map(|it| {
        (it.kind, it.calls.each_ref().map(|call| call.as_ref().map(|call| call.call)), it.count)
    });
    assert_eq!(found.collect::<Vec<_>>(), expected);
    diff
}

#[test]
fn addresses_and_handles_do_not_matter() {
    let run = |buffer: u64, host: u64, stream: u64, kernel: u64| {
        calls! {
            hipMalloc(buffer, 256);
            hipStreamCreate(stream);
            hipModuleLoadData(MODULE, "code");
            hipModuleGetFunction(kernel, MODULE, COPY_SYMBOL);
            hipMemcpyHtoD(buffer, host, 8).uploads((buffer + 64).to_le_bytes());
            hipLaunchKernel(kernel, ONE, ONE, args([buffer + 8, buffer]), 0, stream);
        }
    };
    let diff = check(run(A, HOST, S1, COPY), run(B, HOST + 4096, S2, COPY + 1), &[]);
    assert_eq!(diff.calls_aligned, 6);
}

#[test]
fn queries_polls_and_markers_do_not_matter() {
    let noisy = calls! {
        hipGetLastError();
        hipStreamQuery(NULL_STREAM).returns(600);
        hipStreamQuery(NULL_STREAM);
        hostMarks("here");
        hipDeviceSynchronize();
    };
    assert_eq!(check(noisy, calls! { hipDeviceSynchronize(); }, &[]).calls_aligned, 1);
}

#[test]
fn a_handle_that_is_fetched_again_keeps_its_identity() {
    const POOL: u64 = 0x810;
    let (get, trim) =
        (calls! { hipDeviceGetDefaultMemPool(POOL, 0); }, calls! { hipMemPoolTrimTo(POOL, 0); });
    check(
        [get.clone(), trim.clone()].concat(),
        [get.clone(), get, trim].concat(),
        &[(DifferenceKind::Call, [None, Some(2)], 1)],
    );
}

#[test]
fn threads_are_paired_by_their_calls() {
    let run = |first: u64, second: u64| {
        calls! {
            hipInit(0);
            hipSetDevice(first).on_thread(2);
            hipSetDevice(second).on_thread(3);
        }
    };
    check(run(0, 1), run(1, 0), &[]);
    check(run(0, 1), run(2, 0), &[(DifferenceKind::Call, [Some(3), Some(2)], 1)]);
}

#[test]
fn another_buffer_offset_or_value_is_another_call() {
    let fill = |at: u64, value: u64| {
        calls! {
            hipMalloc(A, 256);
            hipMalloc(B, 256);
            hipMemset(at, value, 8);
            hipDeviceSynchronize();
        }
    };
    for other in [fill(B, 0), fill(A + 8, 0), fill(A, 1)] {
        let diff = check(fill(A, 0), other, &[(DifferenceKind::Call, [Some(3); 2], 1)]);
        assert_eq!(diff.calls_aligned, 3);
    }
}

#[test]
fn calls_that_one_run_lacks() {
    check(
        calls! { hipInit(0); hipSetDevice(1); hipSetDevice(2); hipDeviceSynchronize(); },
        calls! { hipInit(0); hipDeviceSynchronize(); },
        &[(DifferenceKind::Call, [Some(2), None], 2)],
    );
}

#[test]
fn statuses_and_code() {
    let diff = check(
        calls! { hipModuleLoadData(MODULE, "old"); hipDeviceSynchronize(); },
        calls! { hipModuleLoadData(MODULE, "new"); hipDeviceSynchronize().returns(700); },
        &[(DifferenceKind::Code, [Some(1); 2], 1), (DifferenceKind::Status, [Some(2); 2], 1)],
    );
    assert_eq!(diff.differences[1].statuses, [Some(0), Some(700)]);
}

#[test]
fn data_is_reported_from_its_first_differing_byte() {
    let run = |input: [u8; 4], output: [u8; 4]| {
        calls! {
            hipMalloc(A, 4);
            hipMemcpyHtoD(A, HOST, 4).uploads(input);
            hipMemcpyDtoH(HOST, A, 4).reads_back(output);
            hipMemcpyDtoH(HOST, A, 4).reads_back(output);
        }
    };
    let diff = check(
        run([1, 2, 3, 4], [5, 6, 7, 8]),
        run([1, 2, 0xff, 4], [5, 6, 7, 9]),
        &[(DifferenceKind::Upload, [Some(2); 2], 1), (DifferenceKind::Readback, [Some(3); 2], 2)],
    );
    let [upload, readback] = &diff.differences[..] else { unreachable!() };
    assert_eq!((upload.offset, readback.offset), (Some(2), Some(3)));
    assert_eq!(upload.bytes, Some(["03 04".into(), "ff 04".into()]));
}

#[test]
fn a_struct_argument_is_listed_last_since_padding_may_differ() {
    let run = |byte: u8| {
        calls! {
            hipLaunchKernel(COPY, ONE, ONE, [Value::Bytes(vec![byte; 16])], 0, NULL_STREAM);
            hipMemcpyDtoH(HOST, A, 1).reads_back([byte]);
        }
    };
    check(
        run(0),
        run(1),
        &[
            (DifferenceKind::Readback, [Some(2); 2], 1),
            (DifferenceKind::StructArgument, [Some(1); 2], 1),
        ],
    );
}

/// A run that launches the kernel with this symbol once.
fn launch<const LEN: usize>(symbol: &str, arguments: [&[u8]; LEN]) -> Vec<Step> {
    calls! {
        hipModuleLoadData(MODULE, "code");
        hipModuleGetFunction(COPY, MODULE, symbol);
        hipLaunchKernel(COPY, ONE, ONE, arguments.map(|it| Value::Bytes(it.into())), 0, NULL_STREAM);
    }
}

#[test]
fn a_small_struct_or_an_empty_lambda_may_be_padding_and_a_number_may_not() {
    // each<main::{lambda(int)#1}>(long, main::{lambda(int)#1}, bool, Pair)
    const EACH: &str = "_Z4eachIZ4mainEUliE_EvlT_b4Pair";
    let same: [&[u8]; 4] = [&[0; 8], &[0], &[0], &[0; 8]];
    let other: [&[u8]; 4] = [&[1; 8], &[0x7f], &[1], &[0, 0, 0, 0, 0, 9, 9, 9]];
    let (call, padding) = (DifferenceKind::Call, DifferenceKind::StructArgument);
    for (symbol, kinds) in
        [(EACH, [call, padding, call, padding]), ("plain", [call, padding, padding, call])]
    {
        for (index, kind) in kinds.into_iter().enumerate() {
            let mut changed = same;
            changed[index] = other[index];
            let expected = [(kind, [Some(3); 2], 1)];
            let diff = check(launch(symbol, same), launch(symbol, changed), &expected);
            assert_eq!(diff.differences[0].argument, Some(format!("argument {}", index + 1)));
        }
    }
}

#[test]
fn the_argument_that_differs_is_shown_however_long_the_call_is() {
    let name = "k".repeat(400);
    let first = |one, other| {
        diff([&Run::new(one).trace, &Run::new(other).trace]).unwrap().differences.remove(0)
    };
    let found = first(launch(&name, [&[1; 4], &[2; 4]]), launch(&name, [&[1; 4], &[3; 4]]));
    assert_eq!(found.argument.unwrap(), "argument 2");
    assert_eq!(found.values.unwrap(), ["0x2020202", "0x3030303"]);

    let mut changed = [0; 200];
    changed[198] = 7;
    let found = first(launch(&name, [&[0; 200]]), launch(&name, [&changed]));
    assert_eq!((found.offset, found.bytes.unwrap()), (Some(198), ["00 00".into(), "07 00".into()]));

    let found = first(launch(&format!("{name}_float"), []), launch(&format!("{name}_half"), []));
    let [one, other] = found.values.unwrap();
    assert!(one.starts_with("…kk") && one.ends_with("k_float") && other.ends_with("k_half"));
}

/// Uploads, runs a kernel at this offset of a new buffer, and reads back `result`.
fn step(buffer: u64, offset: u64, result: u8) -> Vec<Step> {
    calls! {
        hipMalloc(buffer, 256);
        hipMemcpyHtoD(buffer + offset, HOST, 1).uploads([1]);
        hipLaunchKernel(COPY, ONE, ONE, args([buffer + offset, buffer]), 0, NULL_STREAM);
        hipMemcpyDtoH(HOST, buffer + offset, 1).reads_back([result]);
    }
}

/// What a compiler does to choose a kernel that is not in its cache.
fn tuning() -> Vec<Step> {
    calls! {
        hipEventCreate(EVENT);
        hipMalloc(C, 256);
        hipLaunchKernel(COPY, ONE, ONE, args([C, C]), 0, NULL_STREAM);
        hipEventRecord(EVENT, NULL_STREAM);
        hipFree(C);
    }
}

#[test]
fn the_calls_after_an_extra_block_are_still_paired() {
    let warm = || [step(A, 0, 5), step(B, 0, 6)].concat();
    let cold = |result| [tuning(), step(A, 0, 5), step(B, 0, result)].concat();
    let diff = check(warm(), cold(6), &[(DifferenceKind::Call, [None, Some(1)], 5)]);
    assert_eq!(diff.calls_aligned, 8);
    check(cold(6), warm(), &[(DifferenceKind::Call, [Some(1), None], 5)]);
    check(
        warm(),
        cold(7),
        &[
            (DifferenceKind::Call, [None, Some(1)], 5),
            (DifferenceKind::Readback, [Some(8), Some(13)], 1),
        ],
    );
}

#[test]
fn results_are_compared_where_an_allocator_gave_other_addresses() {
    check(
        step(A, 0, 5),
        step(A, 64, 6),
        &[(DifferenceKind::Call, [Some(2); 2], 3), (DifferenceKind::Readback, [Some(4); 2], 1)],
    );
}

#[test]
fn an_extra_thread_is_not_paired_in_place_of_a_like_one() {
    let work = |thread, last| {
        calls! { hipDeviceSynchronize().on_thread(thread); hipSetDevice(last).on_thread(thread); }
    };
    let diff = check(
        [calls! { hipInit(0); }, work(2, 0)].concat(),
        [calls! { hipInit(0); hipInit(0).on_thread(2); }, work(3, 1)].concat(),
        &[(DifferenceKind::Call, [None, Some(2)], 2)],
    );
    assert_eq!(diff.calls_aligned, 2);
}
