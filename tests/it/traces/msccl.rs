//! The XML of MSCCL and RCCL.

use super::{outcome, warnings};
use crate::at;

/// Returns an all-reduce of two ranks. Each rank sums one chunk as it arrives, and another thread block stores the sum.
fn pair() -> String {
    let step = |number, kind, from: String, to: String, after: i32| {
        let (srcbuf, srcoff) = from.split_at(1);
        let (dstbuf, dstoff) = to.split_at(1);
        format!(
            r#"<step s="{number}" type="{kind}" srcbuf="{srcbuf}" srcoff="{srcoff}" dstbuf="{dstbuf}" dstoff="{dstoff}" cnt="1" depid="{after}" deps="1"/>"#
        )
    };
    let gpu = |rank: u32| {
        let mine = |buffer| format!("{buffer}{rank}");
        let theirs = |buffer| format!("{buffer}{}", 1 - rank);
        let exchange = [
            step(0, "s", theirs("i"), "o-1".into(), -1),
            step(1, "rrcs", mine("i"), "s0".into(), -1),
            step(2, "r", "i-1".into(), theirs("o"), -1),
        ];
        format!(
            "<gpu id=\"{rank}\" s_chunks=\"1\">\n<tb id=\"0\" send=\"{0}\" recv=\"{0}\" chan=\"0\">\n{1}\n\
             </tb>\n<tb id=\"1\" send=\"-1\" recv=\"-1\" chan=\"0\">\n{2}\n</tb></gpu>\n",
            1 - rank,
            exchange.join("\n"),
            step(0, "cpy", "s0".into(), mine("o"), 0)
        )
    };
    format!(
        "<!-- ours -->\n<algo proto=\"LL\" nchunksperloop=\"2\" ngpus=\"2\" coll=\"allreduce\" \
         maxBytes=\"65536\">\n{}{}</algo>",
        gpu(0),
        gpu(1)
    )
}

#[test]
fn an_msccl_schedule_runs_with_real_values_in_its_own_framing() {
    let result = outcome("pair.xml", &pair(), "fidelity=wire software.chunk=4KiB").unwrap();
    assert_eq!(
        ["trace.nodes", "payload_bytes", "counters.checked_elements"].map(|field| at(&result, field)),
        [8.0, 131_072.0, 32_768.0]
    );
    assert!(at(&result, "wire_bytes.transaction") > 131_072.0);
    assert!(at(&result, "collectives.0.slices") == 8.0);
    assert!(
        outcome("pair.xml", &pair(), "workload.size=1MiB").unwrap()["warnings"]
            .to_string()
            .contains("would not pick it")
    );
}

#[test]
fn a_wrong_msccl_schedule_is_refused_at_its_line() {
    let cases = [
        (("rrcs", "rcs"), ":3:", "is not a correct all-reduce: chunk 0 of rank 0"),
        (
            (r#"depid="-1""#, r#"depid="0""#),
            ":5:",
            "deadlocks: 4 thread blocks never end, and wait at rank 0, thread block 0, step 0",
        ),
        ((r#"type="r" "#, r#"type="nop" "#), ":15:", "nobody receives this send"),
        ((r#"cnt="1""#, r#"cnt="2""#), ":5:", "2 chunks from 1 are beyond the 2 of buffer i"),
        ((r#"depid="0""#, r#"depid="4""#), ":10:", "a step that does not exist"),
        ((r#"ngpus="2""#, r#"ngpus="3""#), ":2:", "2 <gpu> for 3 ranks"),
        (("allreduce", "custom"), ":2:", "cannot be checked"),
        (("</algo>", ""), ":", "not XML"),
    ];
    for ((old, new), location, cause) in cases {
        let error = outcome("bad.xml", &pair().replacen(old, new, 1), "").unwrap_err();
        assert!(error.contains(location), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

/// Returns an all-gather of two ranks. `body` builds the children of a rank's `<gpu>` from its number and its peer's.
fn all_gather(placement: &str, body: impl Fn(u32, u32) -> String) -> String {
    let gpu =
        |rank: u32| format!("<gpu id=\"{rank}\" i_chunks=\"1\" o_chunks=\"2\">\n{}\n</gpu>", body(rank, 1 - rank));
    format!("<algo nchunksperloop=\"2\" ngpus=\"2\" coll=\"allgather\" {placement}>\n{}\n{}\n</algo>", gpu(0), gpu(1))
}

/// Returns a thread block that sends the rank's own chunk of the output and receives its peer's. `wait` is the send's
/// dependency.
fn exchange(rank: u32, peer: u32, wait: &str) -> String {
    format!(
        r#"<tb id="0" send="{peer}" recv="{peer}" chan="0">
        <step s="0" type="s" srcbuf="o" srcoff="{rank}" cnt="1" {wait} hasdep="0"/>
        <step s="1" type="r" dstbuf="o" dstoff="{peer}" cnt="1" hasdep="0"/></tb>"#
    )
}

/// Returns a thread block with no channel, which copies the input to the output and then takes an empty step.
fn local_copy(rank: u32, [copy_signals, empty_step_signals]: [u8; 2]) -> String {
    format!(
        r#"<tb id="1" send="-1" recv="-1" chan="-1">
        <step s="0" type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="{rank}" cnt="1" hasdep="{copy_signals}"/>
        <step s="1" type="nop" hasdep="{empty_step_signals}"/></tb>"#
    )
}

/// At `wire`, the run checks every element of both outputs.
fn assert_gathers_a_mebibyte(name: &str, text: &str) {
    let result = outcome(name, text, "fidelity=wire").unwrap();
    let figures = ["trace.ranks", "payload_bytes", "counters.checked_elements"].map(|field| at(&result, field));
    assert_eq!(figures, [2.0, 1_048_576.0, 524_288.0]);
    assert_eq!(warnings(&result), String::new());
}

#[test]
fn copy_elements_fill_the_output_before_the_schedule_starts() {
    let with_copy = |rank, peer| format!("<copy i_off=\"0\" o_off=\"{rank}\"/>\n{}", exchange(rank, peer, ""));
    for placement in ["inplace=\"1\"", "inplace=\"0\""] {
        assert_gathers_a_mebibyte("copy.xml", &all_gather(placement, with_copy));
    }
    let without = all_gather("inplace=\"0\"", |rank, peer| exchange(rank, peer, ""));
    assert!(outcome("copy.xml", &without, "").unwrap_err().contains("is not a correct all-gather"));
}

#[test]
fn a_step_is_signalled_only_through_hasdep() {
    let file = |signals: [u8; 2]| {
        all_gather("inplace=\"0\"", |rank, peer| {
            exchange(rank, peer, "depid=\"1\" deps=\"0\"") + &local_copy(rank, signals)
        })
    };
    assert_gathers_a_mebibyte("hasdep.xml", &file([1, 0]));
    // A thread block's flag only rises, so a later step's signal ends the wait too.
    assert_gathers_a_mebibyte("hasdep.xml", &file([0, 1]));
    let error = outcome("hasdep.xml", &file([0, 0]), "").unwrap_err();
    assert!(error.contains("hasdep.xml:4:"), "{error}");
    assert!(error.contains("would hang"), "{error}");
    assert!(error.contains("hasdep=\"1\""), "{error}");
}
