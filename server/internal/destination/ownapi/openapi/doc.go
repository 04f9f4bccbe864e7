// Package openapi holds the generated schemas of the own API's types, which
// kubectl explain and server-side apply read. It trusts the generator, and
// `make check-generated` guarantees that it is current.
package openapi
