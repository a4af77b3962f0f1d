use super::*;
use crate::ualink::tl::field::{CompressedRequest, CompressedResponse, Control, Field, FlowControl};
use crate::ualink::tl::flit::Half;
use crate::ualink::tl::sequencer::Sequencer;
use crate::ualink::upli::Header;

#[test]
fn fields_match_the_encoding_vectors() {
    let common = |request: Request| request.with_vc(u2::new(1)).with_asi(u2::new(2)).with_metadata(3);
    let write = common(request(Command::WRITE_FULL, 0x12_3456_789A_BC00, 0, 0x5A5)).with_pool(true);
    assert_eq!(write.with_cload(true).with_cway(u2::new(2)).raw_value(), 0x1A5AD2C0_3F03091A_2B3C4D5E_0008C03B);

    let read = common(request(Command::READ, 0x12_3456_789A_BD40, 128, 0x5A6));
    let compressed = CompressedRequest::of(read, 2);
    assert_eq!(compressed.raw_value(), 0x30D698BA_BD411806);
    assert_eq!(compressed.expand(0x12_3456_7890_0000), Ok(read));
    let mut control = Control::default();
    control.place(2, Field::CompressedRequest(compressed));
    assert_eq!(control.0[8..16], [0x06, 0x18, 0x41, 0xBD, 0xBA, 0x98, 0xD6, 0x30]);

    let on_vc_1 = |beats, tag| response(beats, tag).with_vc(u2::new(1));
    let failed = on_vc_1(2, 0x5A6).with_pool(true).with_status(u4::new(3)).with_source(u10::new(0x201));
    assert_eq!(failed.raw_value(), 0x26D350F8_04110000);
    for (response, bits) in
        [(on_vc_1(1, 0x5A6).with_offset(u2::new(1)), 0x46D30116), (on_vc_1(0, 0x5A5).with_pool(true), 0x56D2C110)]
    {
        assert_eq!(CompressedResponse::of(response).raw_value(), bits);
        assert_eq!(CompressedResponse::new_with_raw_value(bits).expand(), response);
    }

    let pool = Account::new(false, true, 0);
    let vc = |vc| Account::new(true, false, vc);
    let returned = |response| FlowControl(0x016A14FF).get(response).map(|part| (part.account, part.count));
    assert_eq!(returned(false), [(pool, 5), (pool, 20)]);
    assert_eq!(returned(true), [(vc(1), 2), (vc(3), 31)]);
    // This packer names one account for both RspCmd and RspData, so RspData's VC differs from the vector's.
    assert_eq!(FlowControl::default().with(pool, Amount::new(5, 20)).with(vc(1), Amount::new(2, 31)).0, 0x016A14BF);
}

/// Returns a receiver whose cache holds address 0 in way 0.
fn receiver(authenticated: bool) -> Tl {
    let mut tl = Tl::new(Config { authenticated, ..config(Role::Switch) });
    assert_eq!(feed(&mut tl, &[[Half::Bytes(control("0:Load:64").0.0), Half::Blank]]).unwrap().len(), 1);
    tl
}

fn feed(tl: &mut Tl, flits: &[[Half; 2]]) -> Checked<Vec<Transfer>> {
    let mut delivered = Vec::new();
    for WireFlit { bytes, message_bits } in flits.iter().map(|&halves| on_the_wire(halves)) {
        let mut train = Train::default();
        train.push_bytes(&bytes, message_bits);
        tl.receive(&mut train, &[], |transfer| {
            delivered.push(transfer);
            true
        })?;
    }
    Ok(delivered)
}

fn on_the_wire([lower, upper]: [Half; 2]) -> WireFlit {
    let mut train = Train::default();
    train.push(lower);
    train.push(upper);
    train.emit().next().unwrap()
}

fn data(letter: u8, half: u8) -> [u8; 32] {
    [(letter - b'a' + 1) * 16 + half; 32]
}

/// Builds a control half-flit and its transfers from text. A field is written `sector:kind:bytes:letter`, and a kind
/// that starts with C is compressed. The letter names the data, and is also the tag and the authentication tag.
fn control(fields: &str) -> (Control, Vec<Transfer>) {
    let mut control = Control::default();
    let mut transfers = Vec::new();
    for parts in fields.split_whitespace().map(|field| field.split(':').collect::<Vec<_>>()) {
        let sector: usize = parts[0].parse().unwrap();
        let kind = parts[1];
        let bytes: u16 = parts.get(2).map_or(0, |bytes| bytes.parse().unwrap());
        let letter = parts.get(3).map_or(b'k', |letter| letter.as_bytes()[0]);
        let ask = |command| request(command, 0, bytes as u8, letter.into());
        let header = match kind.trim_start_matches('C') {
            "FC" => {
                let credits = FlowControl::default().with(Account::new(false, false, sector as u8), Amount::new(1, 1));
                control.place(sector, Field::FlowControl(credits));
                continue;
            }
            "Read" | "Load" => Header::Request(ask(Command::READ)),
            "Write" => Header::Request(ask(Command::WRITE)),
            "Full" => Header::Request(ask(Command::WRITE_FULL)),
            "AtomicR" => Header::Request(ask(Command::ATOMIC_R)),
            "AtomicNR" => Header::Request(ask(Command::ATOMIC_NR)),
            _ => Header::Response(response((bytes / 64) as u8, letter.into())),
        };
        let (field, mut transfer) = match (header, kind.starts_with('C')) {
            (Header::Request(r), true) => {
                (Field::CompressedRequest(CompressedRequest::of(r, 0)), Transfer::from_request(r, Sideband::BLANK))
            }
            (Header::Request(r), false) => {
                (Field::Request(r.with_cload(kind == "Load")), Transfer::from_request(r, Sideband::BLANK))
            }
            (Header::Response(r), true) => {
                (Field::CompressedResponse(CompressedResponse::of(r)), Transfer::from_response(r, Sideband::BLANK))
            }
            (Header::Response(r), false) => (Field::Response(r), Transfer::from_response(r, Sideband::BLANK)),
        };
        control.place(sector, field);
        for half in 0..2 * transfer.shape.beats() {
            transfer.beats_mut().bytes.as_chunks_mut().0[usize::from(half)] = data(letter, half);
        }
        if transfer.shape.has_enables() {
            transfer.set_enables([letter.into(), 0, 0, 0]);
        }
        transfers.push(transfer);
    }
    (control, transfers)
}

fn letter(transfer: &Transfer) -> u8 {
    match transfer.header() {
        Header::Request(request) => request.tag().value() as u8,
        Header::Response(response) => response.tag().value() as u8,
    }
}

/// Checks a worked example with both the sequencer and the receiver, and returns its efficiency in percent. Flits are
/// written `lower/upper`. C is the next control half-flit, N the mandatory NOP, T the tags and X poison. `a3` is
/// half-flit 3 of a's data, and `aE` is a's byte enables.
fn example(controls: &[&str], sequence: &str) -> f64 {
    let authenticated = sequence.contains('T');
    let mut controls: Vec<_> = controls.iter().map(|fields| control(fields)).collect();
    let tags =
        |transfers: &[Transfer]| std::array::from_fn(|index| transfers.get(index).map_or(0, |t| letter(t).into()));
    for transfer in controls.iter_mut().flat_map(|(_, transfers)| transfers) {
        let name = letter(transfer);
        let beats = transfer.shape.beats();
        // A beat that the sequence does not show is poisoned.
        for beat in (0..beats).filter(|beat| !sequence.contains(&format!("{}{}", name as char, 2 * beat))) {
            transfer.shape.set_poison(1 << beat);
            transfer.beats_mut().bytes.as_chunks_mut().0[usize::from(beat)] = [0; 64];
        }
        if authenticated {
            transfer.beats_mut().auth_tag = name.into();
        }
    }

    let mut used = 0;
    let mut half = |name: &str| match name.as_bytes() {
        b"C" => {
            used += 1;
            Half::Bytes(controls[used - 1].0.0)
        }
        b"N" => Half::Blank,
        b"T" => Half::Bytes(tags(&controls[used - 1].1).map(u64::to_le_bytes).concat().try_into().unwrap()),
        b"X" => Half::message(0x20, 0),
        [letter, b'E'] => Half::Bytes(std::array::from_fn(|byte| if byte == 0 { *letter } else { 0 })),
        [letter, digit] => Half::Bytes(data(*letter, digit - b'0')),
        _ => panic!("{name}"),
    };
    let flits: Vec<[Half; 2]> = sequence.split([' ', '/']).map(&mut half).collect::<Vec<_>>().as_chunks().0.to_vec();

    let mut sequencer = Sequencer::default();
    let mut unsent = controls.iter();
    for &expected in &flits {
        let mut train = Train::default();
        if sequencer.owed() >= 2 {
            sequencer.send_data(&mut train, 1);
        } else {
            let (control, transfers) = unsent.next().unwrap();
            for transfer in transfers {
                sequencer.owe(transfer);
            }
            sequencer.send_control(
                control,
                (authenticated && !transfers.is_empty()).then(|| tags(transfers)),
                &mut train,
            );
        }
        assert_eq!(train.emit().next(), Some(on_the_wire(expected)), "{sequence}");
    }
    assert_eq!((sequencer.owed(), unsent.len()), (0, 0), "{sequence}");

    // Write responses need not wait behind data, so they are sorted to the end before the comparison.
    let mut sent: Vec<Transfer> = controls.into_iter().flat_map(|(_, transfers)| transfers).collect();
    let mut delivered = feed(&mut receiver(authenticated), &flits).unwrap();
    for transfers in [&mut sent, &mut delivered] {
        transfers.sort_by_key(|transfer| transfer.shape.account().is_response() && transfer.shape.beats() == 0);
    }
    assert_eq!(delivered, sent, "{sequence}");
    100.0 * sent.iter().map(|transfer| f64::from(transfer.shape.beats())).sum::<f64>() / flits.len() as f64
}

/// The examples are those of Tables 5-5 to 5-14.
#[test]
fn sequencing_matches_the_worked_examples() {
    let write_and_atomic = "0:CWrite:64:a 3:FC 4:AtomicR:64:b";
    let three_fc = "2:FC 3:FC 5:FC";
    example(&["4:Read:64"], "C/N");
    example(&["4:Full:256:a", "3:FC"], "C/a0 a1/a2 a3/a4 a5/a6 C/a7");
    example(&["0:Write:192:a"], "C/a0 a1/a2 a3/a4 a5/aE");
    example(&[write_and_atomic, three_fc], "C/a0 a1/aE b0/b1 C/bE");
    example(&["0:AtomicNR:64:a 4:AtomicR:64:b", ""], "C/a0 a1/aE b0/b1 C/bE");
    example(
        &["0:CWrite:256:a 2:CFull:256:b 4:AtomicNR:64:c", "7:FC"],
        "C/a0 a1/a2 a3/a4 a5/a6 a7/aE b0/b1 b2/b3 b4/b5 b6/b7 c0/c1 C/cE",
    );
    example(
        &["0:CFull:256:a 2:CFull:256:b 4:AtomicNR:64:c", three_fc],
        "C/T a0/a1 a2/a3 a4/a5 a6/a7 b0/b1 b2/b3 b4/b5 b6/b7 c0/c1 C/cE",
    );
    example(&["0:CRead:128:a 2:CRead:128:b 4:Read:128:c"], "C/N");
    example(&["2:CRsp:128:a 4:Rsp:128:c 6:Rsp:128:b", ""], "C/a0 a1/a2 a3/c0 c1/c2 c3/b0 b1/b2 C/b3");
    example(&["4:Full:256:a", "3:FC"], "C/a0 a1/X X/a4 a5/a6 C/a7");
    example(&[write_and_atomic, three_fc], "C/a0 a1/aE X/X C/bE");
}

/// The examples are those of Tables 5-15 to 5-21.
#[test]
fn the_efficiency_examples_give_their_figures() {
    let five = "C/a0 a1/a2 a3/a4 a5/a6 a7/b0 b1/b2 b3/b4 b5/b6 b7/c0 c1/c2 c3/c4 c5/c6 C/c7 \
                d0/d1 d2/d3 d4/d5 d6/d7 e0/e1 e2/e3 e4/e5 e6/e7";
    let tagged = "C/T a0/a1 a2/a3 a4/a5 a6/a7 b0/b1 b2/b3 b4/b5 b6/b7";
    let examples: [(&[&str], &str, &str); 5] = [
        (
            &["0:FC 2:Rsp 4:Full:256:a", "0:FC 2:Rsp 4:Full:256:b"],
            "C/a0 a1/a2 a3/a4 a5/a6 C/a7 b0/b1 b2/b3 b4/b5 b6/b7",
            "88.89",
        ),
        (
            &[
                "0:CFull:256:a 2:CRsp 3:CRsp 4:CFull:256:b 6:CFull:256:c",
                "0:FC 1:CRsp 2:CRsp 3:CRsp 4:CFull:256:d 6:CFull:256:e",
            ],
            five,
            "95.24",
        ),
        (&["0:FC 2:CRsp 3:CRsp 4:CFull:256:a 6:CFull:256:b"], tagged, "88.89"),
        (
            &[
                "0:FC 1:CRsp:256:a 2:CRsp:256:b 3:CRsp:256:c 4:CRead:256 6:CRead:256",
                "0:CRead:256 2:CRsp:256:d 3:CRsp:256:e 4:CRead:256 6:CRead:256",
            ],
            five,
            "95.24",
        ),
        (&["0:FC 2:CRsp:256:a 3:CRsp:256:b 4:CRead:256 6:CRead:256"], tagged, "88.89"),
    ];
    for (controls, sequence, efficiency) in examples {
        assert_eq!(format!("{:.2}", example(controls, sequence)), efficiency);
    }
}

fn reads(controls: &[&str]) -> Vec<[Half; 2]> {
    controls.iter().map(|fields| [Half::Bytes(control(fields).0.0), Half::Blank]).collect()
}

/// In Table 5-23, an address that is loaded serves the very next field.
#[test]
fn compressed_requests_use_the_entry_just_loaded() {
    let mut flits = reads(&["4:CRead:64 6:CRead:64", "0:CRead:64"]);
    let load = request(Command::READ, 0x777 << 20, 64, 0).with_cload(true).raw_value().to_le_bytes();
    let Half::Bytes(first) = &mut flits[0][0] else { unreachable!() };
    first[..16].copy_from_slice(&load);
    let delivered = feed(&mut Tl::new(config(Role::Switch)), &flits).unwrap();
    let address =
        |transfer: &Transfer| if let Header::Request(request) = transfer.header() { request.address() } else { 0 };
    assert_eq!(delivered.iter().map(address).collect::<Vec<_>>(), [0x777 << 20; 4]);
}

/// The examples are those of Tables 5-24 and 5-25.
#[test]
fn the_request_allowance_admits_the_examples_and_not_one_more() {
    let one = "0:CRead:64";
    let two = "2:CRead:64 4:Read:64";
    let four = "0:CRead:64 2:CRead:64 4:CRead:64 6:CRead:64";
    let table = [four, one, one, "", two, "4:Read:64"];
    assert_eq!(feed(&mut receiver(false), &reads(&table)).unwrap().len(), 9);
    for (flit, too_many) in [(1, two), (2, two), (3, two), (4, "0:CRead:64 2:CRead:64 4:CRead:64"), (5, two)] {
        let mut table = table;
        table[flit] = too_many;
        assert_eq!(feed(&mut receiver(false), &reads(&table)).unwrap_err().rule, "tl.rate");
    }
    example(&["0:CFull:64:a 2:CFull:64:b 4:CWrite:64:c 6:CWrite:64:d", ""], "C/a0 a1/b0 b1/c0 c1/cE d0/d1 C/dE");
}

#[test]
fn an_inserted_message_delays_what_was_due() {
    let nop = Half::message(0x00, 0);
    let (write, sent) = control("0:Full:64:a");
    let [a0, a1] = [0, 1].map(|half| Half::Bytes(data(b'a', half)));
    let flits = [[nop, Half::Blank], [Half::Bytes(write.0), nop], [nop, a0], [nop, a1]];
    assert_eq!(feed(&mut receiver(false), &flits), Ok(sent));
}

#[test]
fn a_malformed_flit_is_refused_with_the_rule_that_it_breaks() {
    let words = |words: [u32; 8]| Half::Bytes(words.map(u32::to_le_bytes).concat().try_into().unwrap());
    let write = Half::Bytes(control("0:Full:128:a").0.0);
    let poison = Half::message(0x20, 0);
    let a0 = Half::Bytes(data(b'a', 0));
    let cases: [(&[[Half; 2]], &str); 10] = [
        (&[[words([0, 0, 0, 0, 0, 0, 0, 0x6000_0000]), Half::Blank]], "field type is reserved"),
        (&[[words([0, 0, 0x3000_0000, 0, 0, 0, 0, 0]), Half::Blank]], "naturally aligned"),
        (&[[words([0, 0, 0, 0x1000_0000, 0, 0, 0, 0]), Half::Blank]], "command is reserved"),
        (&[[words([0x201 << 2, 0x3200_0000, 0, 0, 0, 0, 0, 0]), Half::Blank]], "compressed command is reserved"),
        (&[[words([0x201 << 2 | 1, 0x3000_0000, 0, 0, 0, 0, 0, 0]), Half::Blank]], "never loaded"),
        (&[[words([1, 0, 2, 0, 0, 0, 0, 0]), Half::Blank]], "only once"),
        (&[[Half::Blank, a0]], "mandatory NOP"),
        (&[[poison, Half::Blank]], "only data"),
        (&[[write, a0], [poison, poison]], "both halves"),
        (&[[Half::message(0x7F, 0), Half::Blank]], "message type is reserved"),
    ];
    for (flits, rule) in cases {
        let violation = feed(&mut receiver(false), flits).unwrap_err();
        assert!(violation.text.contains(rule), "{violation}");
    }
    let mut small = Tl::new(Config { buffers: Credits::split(Amount::new(2, 2), 1, 1), ..config(Role::Switch) });
    assert!(feed(&mut small, &[[write, a0]]).unwrap_err().text.contains("without credits"));
}
