package main

import "github.com/spf13/cobra"

func grantCommand() *cobra.Command { return &cobra.Command{Use: "grant"} }
