// Package harness is what the integration tests share: the fixtures, the clients that drive a gateway, the mocks, and the
// assertions. Test files import it with a dot.
//
// It trusts what package lab does. A fixture starts when a test first asks for it, serves every later test of the package,
// and ends in Main. A fixture that cannot start, as when a program is missing, fails each test that asks for it.
package harness
