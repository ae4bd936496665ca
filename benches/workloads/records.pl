# Builds, joins and splits nested records, keeps some of them, and prints a sum.
use strict;
use warnings;

my ( $sum, @kept ) = (0);
for my $round ( 1 .. 18 ) {
    my %records = map { ( "n$_" => { id => $_, tags => [ split /,/, join ',', $_, $round, 'x' x ( $_ % 40 ) ] } ) } 1 .. 20_000;
    $sum += length join '', @{ $records{$_}{tags} } for sort keys %records;
    push @kept, [ @records{ map {"n$_"} 1 .. 500 } ];
}
print "$sum\n";
