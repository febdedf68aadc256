//! Lets a higher layer take charge of a queue pair's state.
//!
//! While a queue pair is claimed the program cannot connect it by hand, and the holder is told when
//! it is reset or closed.

use parking_lot::Mutex;

#[derive(Default)]
pub struct Claim(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Free,
    Held {
        /// Names the holder in error messages.
        holder: &'static str,
        on_revoke: Box<dyn FnOnce() + Send>,
    },
    Closed,
}

/// Why a queue pair cannot be claimed.
pub enum ClaimError {
    Closed,
    /// It is claimed already, or is not in the INITIALIZED state.
    InUse,
}

impl Claim {
    pub fn acquire(
        &self,
        is_initialized: bool,
        holder: &'static str,
        on_revoke: impl FnOnce() + Send + 'static,
    ) -> Result<(), ClaimError> {
        match &mut *self.0.lock() {
            State::Closed => Err(ClaimError::Closed),
            state @ State::Free if is_initialized => {
                *state = State::Held { holder, on_revoke: Box::new(on_revoke) };
                Ok(())
            }
            _ => Err(ClaimError::InUse),
        }
    }

    pub fn holder(&self) -> Option<&'static str> {
        match *self.0.lock() {
            State::Held { holder, .. } => Some(holder),
            State::Free | State::Closed => None,
        }
    }

    /// Ends the claim, if there is one. The queue pair can then be claimed again.
    pub fn revoke(&self) {
        self.end(State::Free);
    }

    /// Ends the claim, if there is one, and refuses all later ones.
    pub fn close(&self) {
        self.end(State::Closed);
    }

    fn end(&self, next: State) {
        let mut state = self.0.lock();
        if matches!(*state, State::Closed) {
            return;
        }
        let previous = std::mem::replace(&mut *state, next);
        // The holder takes its own lock in the callback, and holds that lock when it claims.
        drop(state);
        if let State::Held { on_revoke, .. } = previous {
            on_revoke();
        }
    }
}
