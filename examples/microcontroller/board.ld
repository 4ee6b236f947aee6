/* mps2-an386 and mps3-an547 both start from address 0, and both have 4 MB of RAM here. */
ENTRY(reset)
SECTIONS {
    .vectors 0 : { KEEP(*(.vectors)) }
    .text 0x21000000 : { *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data : { *(.data*) }
    .bss : { __bss_start__ = .; *(.bss*) *(COMMON) __bss_end__ = .; }
    end = ALIGN(8);
    stack_top = 0x21400000;
}
