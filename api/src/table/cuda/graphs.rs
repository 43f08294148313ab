//! Graphs.

use crate::table::words::*;

structs! {
    KernelNode {
        function: Kernel, grid: Dim3, block: Dim3, shared: Uint, args: KernelArgs, extra: PackedArgs,
        kernel: Kernel, context: Context,
    }
}

calls! {
    cuGraphKernelNodeGetParams_v2(node: Node, params: Out<KernelNode>) => [hands_out_arguments(node)];
    cuGraphKernelNodeSetParams_v2(node: Node, params: In<KernelNode>) => [InGraph];
}
