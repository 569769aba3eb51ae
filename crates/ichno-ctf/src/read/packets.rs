//! Packetized metadata (CTF 1.8, 7.1, and CTF2-PMETA-1.0).

use std::borrow::Cow;

use super::MetadataError;

const MAGIC: u32 = 0x75D1_1D57;
const HEADER_BYTES: usize = 37;
/// CTF2-PMETA-1.0 adds three reserved bytes and the header's own length. LTTng leaves them out.
const LONG_HEADER_BYTES: usize = 44;

/// A metadata stream without its packet headers.
pub struct MetadataText<'a> {
    pub text: Cow<'a, str>,
    /// Set where the last packet is incomplete.
    pub cut: Option<MetadataError>,
}

pub fn extract_text(bytes: &[u8]) -> Result<MetadataText<'_>, MetadataError> {
    let orders: [fn([u8; 4]) -> u32; 2] = [u32::from_le_bytes, u32::from_be_bytes];
    let magic = bytes.first_chunk().copied();
    let Some(to_word) = orders.into_iter().find(|order| magic.map(order) == Some(MAGIC)) else {
        return Ok(MetadataText { text: String::from_utf8_lossy(bytes), cut: None });
    };

    let mut text = Vec::with_capacity(bytes.len());
    let mut cut = None;
    let mut offset = 0;
    while let Some(packet) = bytes.get(offset..) {
        // Editors add a final newline, and preallocation leaves zeros.
        if packet.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0) {
            break;
        }
        let fault =
            |what: &str| MetadataError::new(format!("the packet at offset {offset} {what}"));
        if packet.len() < HEADER_BYTES {
            cut = Some(fault("ends inside its header"));
            break;
        }
        let word = |at: usize| packet.get(at..)?.first_chunk().map(|b| to_word(*b) as usize);
        let content = word(24).unwrap_or(0);
        let total = word(28).unwrap_or(0);
        let header = match (packet[35], packet[36]) {
            _ if word(0) != Some(MAGIC as usize) => return Err(fault("has no magic number")),
            (2, 0) if word(40) == Some(LONG_HEADER_BYTES * 8) => LONG_HEADER_BYTES,
            (1, 8) | (2, 0) => HEADER_BYTES,
            (major, minor) => {
                return Err(fault(&format!("is of version {major}.{minor}, not 1.8 or 2.0")));
            }
        };
        if packet[4..20] != bytes[4..20] {
            return Err(fault("has another UUID than the first packet"));
        }
        if packet[32..34] != [0, 0] {
            return Err(fault("is compressed or encrypted"));
        }
        if content % 8 != 0 || total % 8 != 0 || content < header * 8 || total < content {
            return Err(fault(&format!("has impossible sizes: {content} of {total} bits")));
        }
        text.extend_from_slice(&packet[header..packet.len().min(content / 8)]);
        if packet.len() < content / 8 {
            cut = Some(fault(&format!("ends after {} of its {} bytes", packet.len(), total / 8)));
        }
        offset += total / 8;
    }
    Ok(MetadataText { text: String::from_utf8_lossy(&text).into_owned().into(), cut })
}
