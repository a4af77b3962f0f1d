//! The commands `decode` and `check`, on literal bytes.
#![cfg(feature = "cli")]

use serde_json::{Value, json};

use crate::command_line::flitwise;
use crate::scratch_file;

/// Writes `contents` to a file, and runs the command with that file as its last argument.
fn command(arguments: &str, contents: impl AsRef<[u8]>) -> (i32, String, String) {
    let name = format!("decode/{:08x}.hex", crc32fast::hash(&[arguments.as_bytes(), contents.as_ref()].concat()));
    let file = scratch_file(&name, contents);
    flitwise(&Vec::from_iter(arguments.split(' ').chain(file.to_str())))
}

fn decode(layer: &str, contents: impl AsRef<[u8]>) -> Vec<Value> {
    let (status, out, errors) = command(&format!("decode --json --layer {layer}"), contents);
    assert_eq!(status, 0, "{errors}");
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn hex(bytes: impl IntoIterator<Item = u8>) -> String {
    bytes.into_iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns TL flits with a WriteFull of 256 B that loads the address cache, a compressed read, and credits. They are
/// laid out as in Table 5-6 of the UALink specification, and their fields are literal bytes.
fn write_then_read() -> Vec<String> {
    let write = hex(0x1A5AD2C0_3F03091A_2B3C4D5E_0008C03Bu128.to_le_bytes());
    let halves = Vec::from_iter((0..8u8).map(|half| hex((0..32).map(|byte| 32 * half + byte))));
    let last = format!("ff146a01 00000000 061841bdba98d630 {}", "00".repeat(16));
    let lowers = ["00".repeat(16) + &write, halves[1].clone(), halves[3].clone(), halves[5].clone(), last];
    lowers.iter().zip([0, 2, 4, 6, 7]).map(|(lower, upper)| format!("{lower} {}", halves[upper])).collect()
}

#[test]
fn input_that_is_not_fully_understood_never_passes_silently() {
    let zeros = "00".repeat(64);
    let noise = hex((0..2560u32).map(|at| (at * at / 7) as u8));
    let cases = [
        ("ualink-tl", format!("{zeros}\n/* open\n{zeros}"), 2, "from line 2 never ends"),
        ("ualink-tl", format!("{} 00", &zeros[2..]), 2, "has 63 bytes"),
        ("ualink-tl", format!("0{zeros}"), 2, "give --readmemh"),
        ("ualink-tl", format!("{zeros} 11"), 0, "nop-message (2)"),
        ("ualink-tl --readmemh", format!("03{zeros}"), 0, "nop-message (2)"),
        ("ualink-dl --lossy", noise[..1280].into(), 3, "Every flit is damaged"),
        ("nvlink", noise, 3, "is a header with a correct CRC"),
    ];
    for (layer, text, wanted, words) in cases {
        let (status, out, errors) = command(&format!("check --layer {layer}"), text);
        assert!(status == wanted, "{words}\n{out}{errors}");
        assert!(out.contains(words) || errors.contains(words), "{words}\n{out}{errors}");
    }
}

#[test]
fn tl_flits_give_their_kinds_their_fields_and_whole_transactions() {
    let flits = decode("ualink-tl", write_then_read().join("\n"));
    let kinds =
        Vec::from_iter(flits.iter().map(|flit| ["lower", "upper"].map(|half| flit[half]["kind"].as_str().unwrap())));
    assert_eq!(kinds, [["control", "data"], ["data"; 2], ["data"; 2], ["data"; 2], ["control", "data"]]);
    let field = &flits[0]["lower"]["fields"][0];
    assert_eq!(
        [&field["sector"], &field["tag"], &field["cway"], &field["addr"]],
        [&json!(4), &json!(0x5A5), &json!(2), &json!("0x123456789abc00")]
    );
    assert_eq!(flits[4]["lower"]["fields"][0]["rsp_data"], json!({ "account": "vc3", "count": 31 }));
    let ends = |kind, tag, size, address, data| {
        json!({
            "kind": kind, "tag": tag, "size": size, "source": 0x11, "destination": 0x201, "address": address,
            "data": data,
        })
    };
    let expected = [
        ends("write", 0x5A5, 256, "0x123456789abc00", hex(0..=255)),
        ends("read", 0x5A6, 128, "0x123456789abd40", String::new()),
    ];
    assert_eq!(flits[4]["transactions"], json!(expected));

    // These flits have the poison of Table 5-13, and a message in the place of a control half-flit.
    let mut lines = write_then_read();
    let poison = format!("20{}", "00".repeat(31));
    lines[1] = format!("{} {poison} 10", &lines[1][..64]);
    lines[2] = format!("{poison} {} 01", &lines[2][65..]);
    lines.push("00".repeat(64) + " 01");
    let flits = decode("ualink-tl", lines.join("\n"));
    let kinds = [(1, "lower"), (1, "upper"), (2, "lower"), (5, "lower"), (5, "upper")]
        .map(|(flit, half)| flits[flit][half]["kind"].as_str().unwrap());
    assert_eq!(kinds, ["data", "message", "message", "message", "nop"]);
    assert_eq!(flits[4]["transactions"][0]["poisoned"], json!(true));
}

#[test]
fn hex_is_read_as_people_write_it() {
    let lines = Vec::from_iter(write_then_read().iter().map(|line| line.replace(' ', "")));
    let each = |change: &dyn Fn(&str) -> String| Vec::from_iter(lines.iter().map(|line| change(line))).join("\n");
    let bytes =
        |line: &str| Vec::from_iter(line.as_bytes().chunks(2).map(|pair| String::from_utf8_lossy(pair).into_owned()));
    let plain = each(&|line| line.into());
    let forms = [
        ("", each(&|line| format!("0X{} 00  // 注释\n", line.to_uppercase())).into_bytes()),
        ("", each(&|line| format!("\t0x{} # 0x12", bytes(line).join(", 0x"))).into_bytes()),
        ("", each(&|line| format!("/* a\nb */ tx: {}", bytes(line).join("_"))).into_bytes()),
        ("", format!("\u{FEFF}{}\r\n", plain.replace('\n', "\r\n")).into_bytes()),
        ("", plain.replace('\n', "\r").into_bytes()),
        ("", format!("\u{FEFF}# 注释\r\n{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (" --readmemh", format!("@0\n{}", each(&|line| bytes(line).into_iter().rev().collect())).into_bytes()),
    ];
    let meaning = |flits: Vec<Value>| {
        Vec::from_iter(flits.into_iter().map(|flit| ["lower", "upper", "transactions"].map(|part| flit[part].clone())))
    };
    for (flags, form) in forms {
        assert_eq!(meaning(decode(&format!("ualink-tl{flags}"), form)), meaning(decode("UALink_TL", &plain)));
    }
}

#[test]
fn bad_text_is_reported_at_its_line_after_the_output_for_earlier_lines() {
    let good = "00".repeat(64);
    let cases = [
        (good[1..].to_owned(), "127 hex digits"),
        (good[2..].to_owned(), "has 63 bytes"),
        (format!("{good} 0"), "1 hex digits"),
        (format!("{good} 20"), "message bits"),
        (good.replacen('0', "x", 1), "bit unknown"),
        ("00".repeat(1 << 20), "far longer"),
    ];
    for (line, message) in cases {
        for (verb, before) in [("decode", "flit 0, line 2"), ("check", "1 flit of ualink-tl")] {
            let (status, out, errors) =
                command(&format!("{verb} --layer ualink-tl"), format!("# one\n{good}\n{line}\n{good}"));
            assert!(status == 2, "{out}");
            assert!(out.contains(before), "{out}");
            assert!(!out.contains("line 4"), "{out}");
            assert!(errors.contains(message), "{errors}");
            assert!(errors.contains(".hex:3:"), "{errors}");
        }
    }
    for (arguments, message) in [
        ("check --layer sue", "holds no flit"),
        ("check", "does not say"),
        ("check --layer pcie", "ualink-tl, ualink-dl"),
    ] {
        let (status, _, errors) = command(arguments, "# nothing");
        assert!(status == 2, "{errors}");
        assert!(errors.contains(message), "{errors}");
    }
}

#[test]
fn a_truncated_capture_is_reported_with_its_offset() {
    let path = scratch_file("decode/whole.pcapng", "");
    assert_eq!(flitwise(&["run", "--set", "workload.count=50", "--capture", path.to_str().unwrap()]).0, 0);
    let file = std::fs::read(&path).unwrap();
    let (status, whole, _) = command("decode --json", &file);
    let (cut_status, out, errors) = command("decode --json", &file[..file.len() - 100]);
    let last = file.len() - u32::from_le_bytes(*file.last_chunk().unwrap()) as usize;
    assert!((status, cut_status) == (0, 2));
    assert!(whole.starts_with(&out));
    assert!(out.lines().count() + 1 == whole.lines().count());
    assert!(errors.contains(&format!("packet {} at byte {last}: it is cut short", whole.lines().count())), "{errors}");

    let tl_flits = decode("ualink-tl", &file);
    assert!(tl_flits.iter().all(|flit| flit["upper"]["kind"].is_string()));
    assert_eq!(tl_flits.iter().map(|flit| flit["transactions"].as_array().unwrap().len()).sum::<usize>(), 200);
    assert!(command("check --layer sue", &file).2.contains("is of ualink-dl, not sue"));
}

/// The two flits are a NOP with an Ack, and a payload flit with only TL flit 0.
#[test]
fn dl_flits_have_the_expected_crcs_and_a_wrong_crc_gets_a_hint() {
    let flit = |start: String, header: &str, crc: &str| format!("{start:0<1248}{header}{}{crc}", "00".repeat(9));
    let first = |crc: &str| flit(hex(0..64) + "00000010", "000110", crc);
    let stream = |crc: &str| flit(String::new(), "00ff4f", "02903dea") + "\n" + &first(crc);
    let flits = decode("ualink-dl --opaque", stream("cfa00509"));
    assert_eq!(
        [&flits[0]["ack"], &flits[1]["seq"], &flits[1]["tl_flits"][0]["bytes"]],
        [&json!(511), &json!(1), &json!(hex(0..64))]
    );
    assert_eq!(command("check --layer ualink-dl", stream("cfa00509")).0, 0);
    for (crc, hint) in
        [("cfa00508", "expected 0xcfa00509\n"), ("0905a0cf", "bytes in reverse"), ("90a005f3", "Ethernet's FCS")]
    {
        let (status, out, _) = command("check --layer ualink-dl", stream(crc));
        assert!(status == 3, "{out}");
        assert!(out.starts_with("> flit 1, line 2: CRC = 0x"), "{out}");
        assert!(out.contains("§6.3.7"), "{out}");
        assert!(out.contains(hint), "{out}");
    }
    let mut bytes = [&Vec::from_iter(0..=241)[..], &[0; 14]].concat();
    flitwise::verify::seal("ualink-128g", &mut bytes).unwrap();
    assert_eq!(hex(bytes.split_off(242)), "bce52c431bba505615a03dc7ffa8");
}

/// XPU 1 reads 256 B at 0x1000 from XPU 2, with the Gen 1 header and as SUE Lite.
#[test]
fn a_sue_frame_says_which_header_it_has() {
    let gen_1 = format!(
        "02000000000202000000000188b5 2001000000000000 100002ff000000070000000000001000 83d760d2 {} 56c2a260",
        "00".repeat(18)
    );
    let lite = format!("42100002000200ff00000001 00070000000000001000 {} 5571c1c2", "00".repeat(38));
    let read = json!([{
        "kind": "read", "tag": 7, "size": 256, "source": 1, "destination": 2, "address": "0x1000", "data": "",
    }]);
    for frame in [&gen_1, &lite] {
        assert_eq!(decode("sue", frame)[0]["transactions"], read);
    }
    assert_eq!(decode("sue", &gen_1)[0]["layers"][1]["xpuid"], 1);
    assert_eq!(
        decode("mine --set variant.mine.base=sue --set variant.mine.sue.header=lite", &lite)[0]["transactions"],
        read
    );
    assert_eq!(command("check --layer sue --set sue.header=afh2", &lite).0, 3);
    let sets = decode("sue", "5C 01 12 34 56 00 00 00\n5C 10 09 23 46 17 FF F0");
    assert_eq!([&sets[0]["llr_seq"], &sets[1]["reports"][1]], [&json!(0x12345), &json!({ "vc": 2, "freed": 0x7FFF })]);
}

/// The same read with ESUN's header, whose bits are 00 1 000 10, the label 0xBEEF, and 1001 01 00.
#[test]
fn an_esun_frame_shows_its_fields_and_another_revision_is_refused() {
    let frame = |header: &str, fcs: &str| {
        let command = "100002ff000000070000000000001000 83d760d2";
        format!("02000000000202000000000188b6 {header} 2001000000000000 {command} {} {fcs}", "00".repeat(14))
    };
    let decoded = &decode("sue", frame("22beef94", "62f4f1a9"))[0];
    assert_eq!(decoded["transactions"][0]["address"], "0x1000");
    for (field, value) in [("f", 1), ("cos", 0), ("ecn", 2), ("flow_label", 0xBEEF), ("ttl", 9), ("user_defined", 1)] {
        assert_eq!(decoded["layers"][1][field], value, "{field} in {decoded}");
    }
    assert_eq!(command("check --layer sue", frame("62beef94", "717e1481")).0, 3);
}

#[test]
fn a_codeword_is_read_as_symbols_and_corrected() {
    let parity = [
        891, 340, 52, 854, 570, 330, 214, 373, 389, 815, 601, 552, 127, 992, 898, 522, 193, 5, 813, 678, 205, 269, 401,
        216, 742, 697, 415, 633, 799, 563,
    ];
    let line = |errors: usize| {
        let symbols = (510..=1023)
            .rev()
            .chain(parity)
            .enumerate()
            .map(|(index, symbol)| symbol ^ usize::from(index % 30 == 3 && index < 30 * errors));
        Vec::from_iter(symbols.map(|symbol| format!("{symbol:x}"))).join(" ")
    };
    let words = decode("rs544", [0, 15, 16].map(line).join("\n"));
    assert_eq!(
        [&words[0]["errors"], &words[1]["wrong_symbols"][14], &words[2]["correctable"]],
        [&json!(0), &json!(423), &json!(false)]
    );
    assert!(words[0]["codeword"] == words[1]["codeword"]);
    assert!(words[0]["codeword"].as_str().unwrap().starts_with("fffbdf3fff"));
    let statuses = [("", 0), ("", 15), (" --lossy", 15), (" --lossy", 16)]
        .map(|(flag, errors)| command(&format!("check --layer rs544{flag}"), line(errors)).0);
    assert_eq!(statuses, [0, 3, 0, 3]);
}
