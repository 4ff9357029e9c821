//! Who may use the node.

/// With no users configured, the only account is `root` with an empty password.
pub(crate) fn is_known(user: &[u8], password: &[u8]) -> bool {
    user == b"root" && password.is_empty()
}
