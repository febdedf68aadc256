//! The wire format. Every number is little-endian.

pub const VERSION: u8 = 1;
const MAGIC: [u8; 4] = *b"VRBE";

pub const HEADER: usize = 16;
/// The longest message that travels in a frame.
pub const MOST_SMALL: u64 = 2048;
pub const OFFER: usize = 24;
/// The most offers that one control frame releases.
pub const MOST_RELEASES: usize = 7;
/// The longest frame that is not a small message.
pub const MOST_BARE: usize = HEADER + 4 * MOST_RELEASES;

/// What the peer did wrong. It continues "the peer sent ".
pub type Violation = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Small = 1,
    Large = 2,
    Control = 3,
}

pub mod flag {
    /// Asks for any frame in reply.
    pub const PING: u8 = 1;
    /// The sender will send no more messages, and take none.
    pub const CLOSING: u8 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub flags: u8,
    /// Control credits that go back.
    pub controls: u8,
    /// New message credits.
    pub credits: u16,
    /// Message credits that the sender gives up unused.
    pub surrendered: u16,
    pub tag: u64,
}

impl Header {
    #[inline(always)]
    pub fn to_bytes(self) -> [u8; HEADER] {
        let word = self.kind as u64
            | u64::from(self.flags) << 8
            | u64::from(self.controls) << 16
            | u64::from(self.credits) << 32
            | u64::from(self.surrendered) << 48;
        (u128::from(word) | u128::from(self.tag) << 64).to_le_bytes()
    }

    /// `length` is the whole frame's.
    #[inline(always)]
    pub fn parse(bytes: [u8; HEADER], length: usize) -> Result<Self, Violation> {
        let body = length.checked_sub(HEADER).ok_or("a frame shorter than a header")?;
        let kind = match (bytes[0], body) {
            (1, _) if body as u64 <= MOST_SMALL => Kind::Small,
            (2, OFFER) => Kind::Large,
            (3, _) if body % 4 == 0 && length <= MOST_BARE => Kind::Control,
            (1..=3, _) => return Err("a frame whose length does not suit its kind"),
            _ => return Err("a frame of an unknown kind"),
        };
        if bytes[1] & !(flag::PING | flag::CLOSING) != 0 || bytes[3] != 0 {
            return Err("a header with unknown flags");
        }
        let all = u128::from_le_bytes(bytes);
        Ok(Self {
            kind,
            flags: bytes[1],
            controls: bytes[2],
            credits: (all >> 32) as u16,
            surrendered: (all >> 48) as u16,
            tag: (all >> 64) as u64,
        })
    }
}

/// Where a large message waits to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub address: u64,
    pub length: u64,
    pub key: u32,
    pub number: u32,
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

impl Offer {
    pub fn to_bytes(self) -> [u8; OFFER] {
        let words = [self.address, self.length, u64::from(self.key) | u64::from(self.number) << 32];
        std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
    }

    pub fn parse(bytes: [u8; OFFER], longest: u64) -> Result<Self, Violation> {
        let [address, length, last] = [0, 8, 16].map(|at| word(&bytes, at));
        if !(MOST_SMALL + 1..=longest).contains(&length) || address.checked_add(length).is_none() {
            return Err("a message whose length is outside the limit that it was told");
        }
        Ok(Self { address, length, key: last as u32, number: (last >> 32) as u32 })
    }
}

/// The private data of a request, of its acceptance and of its rejection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hello {
    pub is_tagged: bool,
    /// In a rejection, one of [`refusal`].
    pub refusal: u8,
    /// The port that a tagged endpoint listens on.
    pub port: u16,
    pub longest_message: u64,
    pub identity: u64,
    /// The identity that a request is meant for, or 0 for any.
    pub meant_for: u64,
}

pub mod refusal {
    pub const VERSION: u8 = 1;
    pub const OTHER_KIND: u8 = 2;
    pub const OTHER_IDENTITY: u8 = 3;
    pub const NO_ROOM: u8 = 4;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Stranger {
    NoEndpoint,
    OfVersion(u8),
}

impl Hello {
    const BYTES: usize = 40;

    pub fn to_bytes(self) -> Vec<u8> {
        let words = [self.port.into(), self.longest_message, self.identity, self.meant_for];
        let lead = [VERSION, self.is_tagged.into(), self.refusal, 0];
        MAGIC.into_iter().chain(lead).chain(words.into_iter().flat_map(u64::to_le_bytes)).collect()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Stranger> {
        match bytes.strip_prefix(&MAGIC) {
            Some([VERSION, ..]) if bytes.len() >= Self::BYTES => Ok(Self {
                is_tagged: bytes[5] != 0,
                refusal: bytes[6],
                port: word(bytes, 8) as u16,
                longest_message: word(bytes, 16),
                identity: word(bytes, 24),
                meant_for: word(bytes, 32),
            }),
            Some([other, ..]) if *other != VERSION => Err(Stranger::OfVersion(*other)),
            _ => Err(Stranger::NoEndpoint),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_header_is_refused_or_reads_back_as_it_was_written(
            mut bytes: [u8; HEADER], lead in (0..5u8, 0..5u8, 0..2u8), length in 0..60usize,
        ) {
            (bytes[0], bytes[1], bytes[3]) = lead;
            if let Ok(header) = Header::parse(bytes, length) {
                prop_assert_eq!(header.to_bytes(), bytes);
                prop_assert!(length >= HEADER && (header.kind == Kind::Small || length <= MOST_BARE));
            }
        }

        #[test]
        fn an_offer_is_taken_only_within_the_limit(address: u64, length in 0..9000u64, key: u32, number: u32) {
            let offer = Offer { address: address / 2, length, key, number };
            let expected = (2049..=8000).contains(&length).then_some(offer);
            prop_assert_eq!(Offer::parse(offer.to_bytes(), 8000).ok(), expected);
        }

        #[test]
        fn any_bytes_are_a_hello_only_with_our_mark_and_version(
            mut bytes in prop::collection::vec(any::<u8>(), 0..60), kept in 0..6usize,
        ) {
            bytes.iter_mut().zip(Hello::default().to_bytes()).take(kept).for_each(|(byte, ours)| *byte = ours);
            let is_ours = bytes.len() >= Hello::BYTES && bytes.starts_with(&Hello::default().to_bytes()[..5]);
            prop_assert_eq!(Hello::parse(&bytes).is_ok(), is_ours);
        }

        #[test]
        fn any_offer_that_is_taken_stays_inside_the_address_space(mut bytes: [u8; OFFER], longest: u64, zeros in 0..8usize) {
            bytes[16 - zeros..16].fill(0);
            if let Ok(offer) = Offer::parse(bytes, longest) {
                prop_assert!(offer.length <= longest && offer.address <= u64::MAX - offer.length);
                prop_assert_eq!(offer.to_bytes(), bytes);
            }
        }

        #[test]
        fn a_hello_survives_padding_and_not_truncation(identity: u64, port: u16, length in 0..60usize) {
            let hello = Hello { identity, port, is_tagged: true, ..Hello::default() };
            let mut bytes = hello.to_bytes();
            bytes.resize(length, 0);
            prop_assert_eq!(Hello::parse(&bytes).ok(), (length >= 40).then_some(hello));
        }
    }
}
