//! Flow control for one link, in both directions. A credit stands for a posted receive.
//!
//! Messages and control frames have separate credits, so a stalled sender can still grant. The last
//! control credit is spent only on a frame that gives one back, so both sides never run dry.

use super::wire_format::{Header, Kind, Violation};

/// The message credits that each side starts with, and can always get back to.
pub const BASE: u32 = 4;
pub const CONTROL: u32 = 3;
/// How far the window of a busy link opens. With the control frames, it fits an embedded inbox.
pub const WIDEST: u32 = 28;

#[derive(Debug)]
pub struct Credits {
    messages: u32,
    controls: u32,
    /// The message credits that the peer has been told of and has not used.
    told: u32,
    untold: u32,
    controls_owed: u32,
    window: u32,
}

impl Default for Credits {
    fn default() -> Self {
        Self {
            messages: BASE,
            controls: CONTROL,
            told: BASE,
            untold: 0,
            controls_owed: 0,
            window: BASE,
        }
    }
}

impl Credits {
    #[inline(always)]
    pub fn allow_message(&self) -> bool {
        self.messages > 0
    }

    pub fn allow_control(&self) -> bool {
        self.controls > 1 || (self.controls == 1 && self.controls_owed > 0)
    }

    pub fn has_surplus(&self) -> bool {
        self.messages > BASE
    }

    /// How many receives are posted for the peer's messages.
    #[inline(always)]
    pub fn granted(&self) -> u32 {
        self.told + self.untold
    }

    /// How many more to grant. After a send there is time for it, and a next message to carry the news.
    #[inline(always)]
    pub fn wanted(&self, after_send: bool) -> u32 {
        let low = if after_send { self.window * 3 / 4 } else { self.window / 2 };
        if self.granted() <= low { self.window - self.granted() } else { 0 }
    }

    /// Notes new receives. If they are fewer than were wanted, the window narrows.
    pub fn grant(&mut self, count: u32) {
        self.untold += count;
        self.window = self.granted().max(BASE);
    }

    /// Whether the peer needs a control frame, for lack of a message to carry its credits.
    #[inline(always)]
    pub fn must_tell(&self) -> bool {
        (self.untold > 0 && self.told <= self.window / 2) || self.controls_owed >= CONTROL - 1
    }

    /// Spends a credit on a frame.
    #[inline(always)]
    pub fn depart(&mut self, kind: Kind, flags: u8, tag: u64, surrenders: bool) -> Header {
        *(if kind == Kind::Control { &mut self.controls } else { &mut self.messages }) -= 1;
        let surrendered = if surrenders { self.messages.saturating_sub(BASE) } else { 0 };
        self.messages -= surrendered;
        self.told += self.untold;
        Header {
            kind,
            flags,
            controls: std::mem::take(&mut self.controls_owed) as u8,
            credits: std::mem::take(&mut self.untold) as u16,
            surrendered: surrendered as u16,
            tag,
        }
    }

    /// Takes the peer's frame, or changes nothing. A control frame's receive must be posted again.
    #[inline(always)]
    pub fn arrive(&mut self, header: &Header) -> Result<(), Violation> {
        let is_control = u32::from(header.kind == Kind::Control);
        let used = 1 - is_control + u32::from(header.surrendered);
        if used > self.told || self.controls_owed + is_control > CONTROL {
            return Err("more than its credits allow");
        }
        let (messages, controls) =
            (self.messages + u32::from(header.credits), self.controls + u32::from(header.controls));
        if messages > WIDEST || controls > CONTROL {
            return Err("more credits than there can be");
        }
        (self.messages, self.controls) = (messages, controls);
        (self.told, self.controls_owed) = (self.told - used, self.controls_owed + is_control);
        self.window =
            if header.surrendered > 0 { BASE } else { WIDEST.min(self.window + 1 - is_control) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    #[derive(Default)]
    struct End {
        credits: Credits,
        inbox: VecDeque<Header>,
        to_send: u32,
        to_say: u32,
    }

    /// Returns whether anything happened.
    fn step(ends: &mut [End; 2], side: usize, action: u8) -> bool {
        let end = &mut ends[side];
        let frame = match action % 4 {
            0 => {
                return end
                    .inbox
                    .pop_front()
                    .map(|frame| end.credits.arrive(&frame).unwrap())
                    .is_some();
            }
            1 if end.credits.wanted(action > 127) > 0 => {
                end.credits.grant(end.credits.wanted(action > 127).min(u32::from(action) / 4 + 1));
                return true;
            }
            2 if end.to_send > 0 && end.credits.allow_message() => {
                end.to_send -= 1;
                end.credits.depart(Kind::Small, 0, 0, false)
            }
            3 if (end.to_say > 0 || end.credits.must_tell()) && end.credits.allow_control() => {
                end.to_say = end.to_say.saturating_sub(1);
                end.credits.depart(Kind::Control, 0, 0, action > 200)
            }
            _ => return false,
        };
        let other = &mut ends[1 - side];
        other.inbox.push_back(frame);
        assert!(
            other.inbox.len() as u32 <= other.credits.granted() + CONTROL,
            "no receive was posted"
        );
        true
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn in_any_order_of_events_all_is_sent_into_posted_receives_and_the_talk_ends(
            loads in [0..300u32, 0..300u32, 0..20u32, 0..20u32],
            actions in prop::collection::vec((0..2usize, any::<u8>()), 0..1500),
        ) {
            let mut ends = [0, 1].map(|at| End { to_send: loads[at], to_say: loads[at + 2], ..End::default() });
            for (side, action) in actions {
                step(&mut ends, side, action);
            }
            let mut rounds = 0;
            while (0..8).filter(|turn| step(&mut ends, turn % 2, *turn as u8 / 2)).count() > 0 {
                rounds += 1;
                prop_assert!(rounds < 10_000);
            }
            prop_assert!(ends.iter().all(|end| end.to_send + end.to_say == 0));
        }
    }

    #[test]
    fn a_frame_past_the_credits_is_refused() {
        let (frame, mut credits) =
            (Credits::default().depart(Kind::Small, 0, 0, false), Credits::default());
        assert!(credits.arrive(&Header { credits: 1000, ..frame }).is_err());
        assert!(credits.arrive(&Header { controls: 1, ..frame }).is_err());
        let taken = (0..10).take_while(|_| credits.arrive(&frame).is_ok()).count();
        assert_eq!(taken as u32, BASE);
    }
}
