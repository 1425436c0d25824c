//! Edits to a store's files that get past its checksums, so that the code behind them is reached.

#[path = "../../store/tests/damage/fixture.rs"]
pub mod fixture;

use arbitrary::Arbitrary;
use crc32c::{crc32c, crc32c_append};
use stowlog_disk::{BLOCK_BYTES, Buffer, Disk};

/// More edits than this only slow a run down.
const MAX_EDITS: usize = 12;
const FRAME_HEADER_BYTES: usize = 48;
const RECORD_HEADER_BYTES: usize = 9;

/// One change to one of the blocks that a file has in use.
#[derive(Arbitrary, Debug)]
pub struct Edit {
    file: u8,
    block: u8,
    change: Change,
}

#[derive(Arbitrary, Debug)]
enum Change {
    /// Plain rot.
    Flip {
        at: u16,
        bits: u8,
    },
    /// A change behind checksums that match.
    Forge {
        at: u16,
        bits: [u8; 2],
        patch: u16,
    },
    Zero,
    /// A misdirected write.
    CopyFrom(u8),
    Truncate,
    Remove,
}

/// Makes the edits, to files in these directories. Returns whether any checksum was forged.
pub fn apply(disk: &Disk, directories: &[&str], edits: &[Edit]) -> bool {
    let mut forged = false;
    for Edit { file, block, change } in edits.iter().take(MAX_EDITS) {
        let listed = |dir| disk.list(dir).unwrap().into_iter().map(move |name| format!("{dir}/{name}"));
        let names: Vec<_> = directories.iter().copied().flat_map(listed).collect();
        let Some(name) = pick(&names, *file) else { break };
        let file = disk.open_file(name).unwrap();
        let mut bytes = Buffer::zeroed(file.len() as usize);
        file.read_at(&mut bytes, 0).unwrap();
        let is_used = |start: &usize| bytes[*start..][..BLOCK_BYTES] != [0; BLOCK_BYTES];
        let used: Vec<_> = (0..bytes.len()).step_by(BLOCK_BYTES).filter(is_used).collect();
        let Some(&start) = pick(&used, *block) else { continue };
        let block = start..start + BLOCK_BYTES;
        match *change {
            Change::Flip { at, bits } => bytes[start + usize::from(at) % BLOCK_BYTES] ^= bits,
            Change::Forge { at, bits, patch } => {
                forged = true;
                let at = usize::from(at) % (BLOCK_BYTES - 6);
                if name.starts_with("index") {
                    let patch = at + 2 + usize::from(patch) % (BLOCK_BYTES - 5 - at);
                    cancel(&mut bytes[block], at, bits, patch);
                } else {
                    xor(&mut bytes[start + at..], &bits);
                    reseal(&mut bytes);
                }
            }
            Change::Zero => bytes[block].fill(0),
            Change::CopyFrom(other) => {
                let from = used[usize::from(other) % used.len()];
                bytes.copy_within(from..from + BLOCK_BYTES, start);
            }
            Change::Truncate => file.truncate(start as u64).unwrap(),
            Change::Remove => disk.remove(name).unwrap(),
        }
        file.write_at(&bytes[..file.len() as usize], 0, true).unwrap();
    }
    forged
}

fn pick<T>(items: &[T], choice: u8) -> Option<&T> {
    items.get(usize::from(choice) % items.len().max(1))
}

fn xor(bytes: &mut [u8], bits: &[u8]) {
    bytes.iter_mut().zip(bits).for_each(|(byte, bits)| *byte ^= bits);
}

/// Changes a page, and undoes the effect on its checksum with the four bytes at `patch`.
fn cancel(page: &mut [u8], at: usize, bits: [u8; 2], patch: usize) {
    let before = crc32c(&page[..patch]);
    xor(&mut page[at..], &bits);
    let difference = before ^ crc32c(&page[..patch]);
    xor(&mut page[patch..], &difference.to_le_bytes());
}

fn number(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

fn put(bytes: &mut [u8], at: usize, checksum: u32) {
    bytes[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
}

/// Recomputes every checksum in a head or a segment, and each frame's link to the one before.
fn reseal(file: &mut [u8]) {
    let mut previous = None;
    for start in (0..file.len()).step_by(BLOCK_BYTES) {
        let rest = &mut file[start..];
        if rest.starts_with(b"stow") {
            if let Some(body) = rest.get(20..20 + number(rest, 12)) {
                let checksum = crc32c_append(crc32c(&rest[..16]), body);
                put(rest, 16, checksum);
            }
        } else if start > 0 && number(rest, 12) == start {
            let end = rest.len().min(FRAME_HEADER_BYTES + number(rest, 16));
            let records = reseal_records(&mut rest[FRAME_HEADER_BYTES..end]);
            put(rest, 20, records);
            previous.filter(|_| number(rest, 44) != 0).inspect(|checksum| put(rest, 44, *checksum));
            let checksum = *previous.insert(crc32c(&rest[4..FRAME_HEADER_BYTES]));
            put(rest, 0, checksum);
        }
    }
}

fn reseal_records(mut rest: &mut [u8]) -> u32 {
    let mut of_all = 0;
    while rest.len() >= RECORD_HEADER_BYTES {
        let value_at = RECORD_HEADER_BYTES + usize::from(rest[8]);
        let Some((record, after)) = rest.split_at_mut_checked(value_at + number(rest, 4)) else { break };
        let checksum = crc32c_append(crc32c(&record[value_at..]), &record[4..value_at]);
        put(record, 0, checksum);
        (of_all, rest) = (crc32c_append(of_all, &record[..value_at]), after);
    }
    of_all
}
